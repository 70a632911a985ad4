#include "pipeline/plan.h"

#include <algorithm>
#include <set>
#include <span>
#include <tuple>

#include "base/strings.h"
#include "olive/surgeons.h"
#include "olive/workflow.h"
#include "pipeline/profiles.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

Step step_of(const Surgeon& surgeon, const OptionTexts& options) {
  return {.surgeon = &surgeon,
          .options = Options(surgeon.name, surgeon.options, options),
          .given = options};
}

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

// The caller's padding yields to one that the user gave the surgeon, but not to a profile's.
Step padded_step(SurgeonRequest request, const ApplyOptions& options, bool is_users) {
  const Surgeon& surgeon = find_surgeon(registry_of(options), request.name);
  const bool takes_padding = std::ranges::count(surgeon.options, "padding", &OptionSpec::name) > 0;
  if (takes_padding && !options.padding.empty() &&
      !(is_users && request.options.contains("padding")))
    request.options["padding"] = options.padding;
  return step_of(surgeon, request.options);
}

void add_stage(StepGroup& group, const Stage& stage, const ApplyOptions& options,
               std::string_view provider = {}) {
  for (const SurgeonRequest& request : parse_surgeon_list(stage.surgeons)) {
    Step& step = group.steps.emplace_back(padded_step(request, options, false));
    step.origin = stage.name.empty() ? Step::Origin::profile : Step::Origin::stage;
    step.stage = stage.name;
    step.provider = provider;
    step.repeats = stage.repeats;
  }
}

// The step that does what was asked for is the one that is given the precision's bits or type.
void add_precision(StepGroup& group, const ApplyOptions& options, const Plan& plan) {
  const std::vector<std::string> no_feeds;
  const std::vector<SurgeonRequest> requests =
      requests_for_precision(options, plan.target, plan.verify ? plan.verify->feeds : no_feeds);
  for (const SurgeonRequest& request : requests) {
    Step& step =
        group.steps.emplace_back(step_of(registry_of(options).find(request.name), request.options));
    if (plan.target) step.provider = plan.target->provider;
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
  const std::vector<Stage> stages =
      plan.target && !options.onnx_standard ? stages_of(*plan.target) : std::vector<Stage>();
  const auto later = std::ranges::find_if(stages, follows_precision);
  for (const Stage& stage : std::span(stages.begin(), later))
    add_stage(group, stage, options, plan.target->provider);
  add_precision(group, options, plan);
  for (const Stage& stage : std::span(later, stages.end()))
    add_stage(group, stage, options, plan.target->provider);
  if (has_profile && options.onnx_standard) {
    plan.warnings.push_back(
        text("the fusions of the {} profile are skipped, as --onnx_standard would undo them; "
             "its runtime settings are kept",
             plan.target->provider));
  }
  return group;
}

StepGroup group_of_build(const Workflow::Build& build, const std::string& provider,
                         const ApplyOptions& options, Plan& plan) {
  StepGroup group{.components = build.components.empty() ? options.components : build.components};
  for (const Workflow::Pass& pass : build.passes) {
    for (const auto& [request, place] : pass.surgeries) {
      try {
        const Surgeon& surgeon = find_surgeon(registry_of(options), request.name);
        group.steps.push_back(
            step_of(surgeon,
                    options_from_config(surgeon, request.options, options.padding, plan.warnings)));
        if (surgeon.traits.follows_accelerator) group.steps.back().provider = provider;
      } catch (const UsageError& error) {
        throw UsageError(text("{}: {}", place, error.what()), error.hint());
      }
    }
    if (pass.removes_duplicate_initializers) add_stage(group, kOlivePassEnd, options);
    if (pass.layout) group.layout = pass.layout;
  }
  return group;
}

bool work_on_different_components(const std::vector<Workflow::Build>& builds) {
  std::set<std::string> seen;
  return std::ranges::all_of(builds, [&](const Workflow::Build& build) {
    return !build.components.empty() &&
           std::ranges::all_of(build.components,
                               [&](const std::string& name) { return seen.insert(name).second; });
  });
}

// Builds that divide a package between them make one output; any others make one each.
void add_builds(const Workflow& workflow, const fs::path& output, const ApplyOptions& options,
                Plan& plan) {
  const bool together =
      workflow.builds.size() == 1 || work_on_different_components(workflow.builds);
  for (const Workflow::Build& build : workflow.builds) {
    fs::path path = output.empty() ? workflow.output : output;
    if (!together && !path.empty()) path /= build.name;
    if (output.empty() && !build.output.empty()) path = build.output;
    auto same = std::ranges::find(plan.outputs, path, &Plan::Output::path);
    if (same != plan.outputs.end() && !together && !path.empty())
      throw Error(text("two builds change the same model and write to {}", path.string()));
    if (!together || same == plan.outputs.end())
      same = plan.outputs.insert(plan.outputs.end(), Plan::Output{path});
    same->groups.push_back(
        group_of_build(build, short_provider_name(workflow.provider), options, plan));
  }
}

void add_config(const ApplyOptions& options, bool has_model, const fs::path& output, Plan& plan) {
  const bool is_file = !options.config.empty();
  const std::string source = is_file ? File(options.config).read_all() : options.config_json;
  const std::string prefix = is_file ? options.config + ": " : "";
  try {
    const Workflow workflow = parse_workflow(source, has_model);
    if (!has_model) plan.input = workflow.input;
    plan.warnings = workflow.warnings;
    add_builds(workflow, output, options, plan);
  } catch (const Error& error) {
    throw UsageError(prefix + error.what(), error.hint());
  }
  for (std::string& warning : plan.warnings) warning.insert(0, prefix);
  plan.is_from_config = true;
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
               const fs::path& output, std::optional<VerifyOptions> checks) {
  check_combination(options);
  Plan plan;
  plan.verify = std::move(checks);
  if (plan.verify) complete(*plan.verify, options);
  plan.input = input.value_or("");
  if (!options.execution_provider.empty())
    plan.target = &find_target(options.execution_provider, options.device);
  if (options.config.empty() && options.config_json.empty()) {
    plan.outputs.push_back({output, {group_of_flags(options, plan)}});
  } else {
    add_config(options, !input || !input->empty(), output, plan);
    StepGroup precision{.components = options.components};
    add_precision(precision, options, plan);
    for (Plan::Output& each : plan.outputs)
      if (!precision.steps.empty()) each.groups.push_back(precision);
  }
  if (options.onnx_standard)
    for (Plan::Output& each : plan.outputs)
      add_stage(each.groups.emplace_back(), kStandardStage, options);
  return plan;
}

}  // namespace graft
