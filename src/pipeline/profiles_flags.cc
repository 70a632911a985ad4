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

bool may_fuse(const ApplyOptions& options, const Plan& plan) {
  const auto only_simplifies = [](const SurgeonRequest& request) {
    return equal_ignoring_case(request.name, request_to_simplify().name);
  };
  return plan.is_from_config || (plan.target && !options.onnx_standard) ||
         !std::ranges::all_of(options.surgeons, only_simplifies);
}

}  // namespace

// Surgeons write for the opset that they find, so the conversion comes first. But fusions would not
// recognise all that an operator is lowered to, so where there are any, a model goes down after
// them.
void add_opset_conversion(const ApplyOptions& options, Plan& plan) {
  if (options.opset == 0) return;
  const bool goes_down_late = may_fuse(options, plan);
  const auto is_standard_stage = [](const StepGroup& group) {
    return std::ranges::count(group.steps, kStandardStage.name, &Step::stage) > 0;
  };
  for (Plan::Output& output : plan.outputs) {
    std::vector<StepGroup>& groups = output.groups;
    if (goes_down_late)
      groups.insert(std::ranges::find_if(groups, is_standard_stage),
                    conversion_group(options, false));
    groups.insert(groups.begin(), conversion_group(options, goes_down_late));
  }
}

SurgeonRequest request_to_simplify() { return {"Simplify"}; }

SurgeonRequest request_to_extract(const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& outputs) {
  return {"Extract", {{"inputs", dump_json(Json(inputs))}, {"outputs", dump_json(Json(outputs))}}};
}

}  // namespace graft
