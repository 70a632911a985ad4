#include "pipeline/profiles_flags.h"

#include "base/json.h"

namespace graft {

// It comes first, because every other surgeon writes the operators of the opset that it finds.
void add_opset_conversion(const ApplyOptions& options, Plan& plan) {
  if (options.opset == 0) return;
  const Surgeon& surgeon = registry_of(options).find("ConvertOpset");
  const OptionTexts given = {{"opset", std::to_string(options.opset)}};
  const Step step = {.surgeon = &surgeon,
                     .options = Options(surgeon.name, surgeon.options, given),
                     .origin = Step::Origin::stage,
                     .stage = "opset",
                     .given = given};
  for (Plan::Output& output : plan.outputs)
    output.groups.insert(output.groups.begin(), StepGroup{.steps = {step}});
}

SurgeonRequest request_to_simplify() { return {"Simplify"}; }

SurgeonRequest request_to_extract(const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& outputs) {
  return {"Extract", {{"inputs", dump_json(Json(inputs))}, {"outputs", dump_json(Json(outputs))}}};
}

}  // namespace graft
