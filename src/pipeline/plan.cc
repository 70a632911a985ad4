#include "pipeline/plan.h"

#include <algorithm>
#include <tuple>

#include "base/strings.h"
#include "pipeline/config_plan.h"
#include "pipeline/profiles.h"
#include "pipeline/profiles_flags.h"
#include "pipeline/steps.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

void check_combination(const ApplyOptions& options) {
  std::vector<std::string> sources;
  if (!options.surgeons.empty()) sources.emplace_back("surgeons");
  if (!options.config.empty()) sources.emplace_back("a config");
  if (!options.config_json.empty()) sources.emplace_back("a config as text");
  if (!options.execution_provider.empty()) sources.emplace_back("an execution provider");
  if (sources.size() > 1)
    throw UsageError(text("give either {} or {}, not both", sources[0], sources[1]));
  if (options.execution_provider.empty() && !options.device.empty())
    throw UsageError("a device needs an execution provider");
  if (const std::string padding = lowercase(options.padding);
      !padding.empty() && padding != "any" && padding != "right" && padding != "none")
    throw UsageError(text("there is no padding {}", quote(options.padding)),
                     suggest(padding, {"any", "right", "none"}));
  if (!options.fixed_dims.empty()) fixing_step(options, options.fixed_dims);
}

void complete(VerifyOptions& checks, const ApplyOptions& options) {
  if (checks.execution_provider.empty()) checks.execution_provider = options.execution_provider;
  // A missing file is to show before the work.
  for (const std::string& feeds : checks.feeds) std::ignore = File(feeds);
}

// The step that does what was asked for is the one that is given the precision's bits or type.
void add_precision(StepGroup& group, const ApplyOptions& options, const Plan& plan) {
  const std::vector<std::string> no_feeds;
  const std::vector<SurgeonRequest> requests =
      requests_for_precision(options, plan.target, plan.verify ? plan.verify->feeds : no_feeds);
  for (const SurgeonRequest& request : requests) {
    Step& step =
        group.steps.emplace_back(step_of(registry_of(options).find(request.name), request.options));
    if (plan.target) step.provider = plan.target->kernels();
    if (requests.size() == 1 || request.options.contains("bits")) continue;
    step.origin = Step::Origin::stage;
    step.stage = "precision";
  }
}

StepGroup group_of_flags(const ApplyOptions& options, Plan& plan) {
  StepGroup group{.components = options.components, .decoder_only = plan.target != nullptr};
  for (const SurgeonRequest& request : options.surgeons)
    group.steps.push_back(padded_step(request, options, true));
  const bool has_profile = plan.target && !plan.target->surgeons.empty();
  add_profile(group, options.onnx_standard ? nullptr : plan.target, options,
              [&] { add_precision(group, options, plan); });
  if (has_profile && options.onnx_standard) {
    plan.warnings.push_back(
        text("the fusions of the {} profile are skipped, as --onnx_standard would undo them; "
             "its runtime settings are kept",
             plan.target->provider));
  }
  return group;
}

}  // namespace

const Registry& registry_of(const ApplyOptions& options) {
  return options.registry ? *options.registry : Registry::builtin();
}

Step fixing_step(const ApplyOptions& options, const std::map<std::string, int64_t>& sizes) {
  const SurgeonRequest request = request_to_fix(sizes);
  return step_of(registry_of(options).find(request.name), request.options);
}

Plan make_plan(const ApplyOptions& options, const std::optional<fs::path>& input,
               const fs::path& output, std::optional<VerifyOptions> checks,
               const std::optional<Capture>& capture) {
  check_combination(options);
  Plan plan;
  plan.verify = std::move(checks);
  if (plan.verify) complete(*plan.verify, options);
  plan.capture = capture;
  plan.input = input.value_or("");
  if (!options.execution_provider.empty())
    plan.target = &find_target(options.execution_provider, options.device);
  if (options.config.empty() && options.config_json.empty()) {
    plan.outputs.push_back({capture && output.empty() ? Capture::kDefaultOutput : output,
                            {group_of_flags(options, plan)}});
  } else {
    const bool calibrates = add_config(options, !input || !input->empty(), output, plan);
    ApplyOptions flags = options;
    if (calibrates) flags.calibration_data.clear();
    StepGroup precision{.components = options.components};
    add_precision(precision, flags, plan);
    for (Plan::Output& each : plan.outputs)
      if (!precision.steps.empty()) each.groups.push_back(precision);
  }
  if (options.onnx_standard)
    for (Plan::Output& each : plan.outputs)
      add_stage(each.groups.emplace_back(), kStandardStage, options);
  add_opset_conversion(options, plan);
  return plan;
}

}  // namespace graft
