#include "pipeline/profiles_flags.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "graft/text.h"
#include "pipeline/profiles.h"
#include "pipeline/steps.h"

namespace graft {
namespace {

StepGroup conversion_group(const ApplyOptions& options, bool only_up) {
  const std::string request =
      text("ConvertOpset(opset={},at_least={})", options.opset, only_up ? "true" : "false");
  StepGroup group;
  add_stage(group, {"opset", request}, options);
  return group;
}

}  // namespace

// A model goes up first, so that the surgeons can use the new operators. It goes down last, as
// they would not recognise all that it is lowered to. But the lowering to standard operators
// writes for the opset that it finds, and simplifying has more to do after the conversion.
void add_opset_conversion(const ApplyOptions& options, Plan& plan) {
  if (options.opset == 0) return;
  const bool simplifies = options.surgeons.size() == 1 &&
                          equal_ignoring_case(options.surgeons[0].name, request_to_simplify().name);
  const auto is_standard_stage = [](const StepGroup& group) {
    return std::ranges::count(group.steps, kStandardStage.name, &Step::stage) > 0;
  };
  for (Plan::Output& output : plan.outputs) {
    std::vector<StepGroup>& groups = output.groups;
    if (!simplifies)
      groups.insert(std::ranges::find_if(groups, is_standard_stage),
                    conversion_group(options, false));
    groups.insert(groups.begin(), conversion_group(options, !simplifies));
  }
}

SurgeonRequest request_to_simplify() { return {"Simplify"}; }

SurgeonRequest request_to_extract(const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& outputs) {
  return {"Extract", {{"inputs", dump_json(Json(inputs))}, {"outputs", dump_json(Json(outputs))}}};
}

}  // namespace graft
