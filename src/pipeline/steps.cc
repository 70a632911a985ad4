#include "pipeline/steps.h"

#include <algorithm>
#include <span>

#include "olive/surgeons.h"
#include "pipeline/profiles.h"

namespace graft {

Step step_of(const Surgeon& surgeon, const OptionTexts& options) {
  return {.surgeon = &surgeon,
          .options = Options(surgeon.name, surgeon.options, options),
          .given = options};
}

Step padded_step(SurgeonRequest request, const ApplyOptions& options, bool is_users) {
  const Surgeon& surgeon = find_surgeon(registry_of(options), request.name);
  const bool takes_padding = std::ranges::count(surgeon.options, "padding", &OptionSpec::name) > 0;
  if (takes_padding && !options.padding.empty() &&
      !(is_users && request.options.contains("padding")))
    request.options["padding"] = options.padding;
  return step_of(surgeon, request.options);
}

void add_stage(StepGroup& group, const Stage& stage, const ApplyOptions& options,
               std::string_view provider) {
  for (const SurgeonRequest& request : parse_surgeon_list(stage.surgeons)) {
    Step& step = group.steps.emplace_back(padded_step(request, options, false));
    step.origin = stage.name.empty() ? Step::Origin::profile : Step::Origin::stage;
    step.stage = stage.name;
    step.provider = provider;
    step.repeats = stage.repeats;
  }
}

void add_profile(StepGroup& group, const Target* target, const ApplyOptions& options,
                 const std::function<void()>& add_precision) {
  const std::vector<Stage> stages = target ? stages_of(*target) : std::vector<Stage>();
  const auto later = std::ranges::find_if(stages, follows_precision);
  for (const Stage& stage : std::span(stages.begin(), later))
    add_stage(group, stage, options, target->kernels());
  add_precision();
  for (const Stage& stage : std::span(later, stages.end()))
    add_stage(group, stage, options, target->kernels());
}

}  // namespace graft
