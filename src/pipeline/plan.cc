#include "pipeline/plan.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "olive/surgeons.h"
#include "olive/workflow.h"
#include "package/targets.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

const Registry& registry_of(const ApplyOptions& options) {
  return options.registry ? *options.registry : Registry::builtin();
}

Step step_of(const Surgeon& surgeon, const OptionTexts& options) {
  return {&surgeon, Options(surgeon.name, surgeon.options, options)};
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
      !padding.empty() && padding != "any" && padding != "right")
    throw UsageError(text("there is no padding {}", quote(options.padding)),
                     suggest(padding, {"any", "right"}));
  if (!options.fixed_dims.empty()) fixing_step(options, options.fixed_dims);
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

void add_stage(Part& part, const Stage& stage, const ApplyOptions& options,
               std::string_view provider = {}) {
  for (const SurgeonRequest& request : parse_surgeon_list(stage.surgeons)) {
    Step& step = part.steps.emplace_back(padded_step(request, options, false));
    step.origin = stage.name.empty() ? Step::Origin::profile : Step::Origin::stage;
    step.stage = stage.name;
    step.provider = provider;
  }
}

Part part_of_flags(const ApplyOptions& options, Plan& plan) {
  Part part{.components = options.components, .decoder_only = plan.target != nullptr};
  for (const SurgeonRequest& request : options.surgeons)
    part.steps.push_back(padded_step(request, options, true));
  if (!plan.target) return part;
  if (!options.onnx_standard) {
    for (const Stage& stage : stages_of(*plan.target))
      add_stage(part, stage, options, plan.target->provider);
  } else if (!plan.target->surgeons.empty()) {
    plan.warnings.push_back(
        text("the fusions of the {} profile are skipped, as --onnx_standard would undo them; "
             "its runtime settings are kept",
             plan.target->provider));
  }
  return part;
}

Part part_of_build(const Workflow::Build& build, const std::string& provider,
                   const ApplyOptions& options, Plan& plan) {
  Part part{.components = build.components.empty() ? options.components : build.components};
  for (const Workflow::Pass& pass : build.passes) {
    for (const auto& [request, place] : pass.surgeries) {
      try {
        const Surgeon& surgeon = find_surgeon(registry_of(options), request.name);
        part.steps.push_back(step_of(surgeon, options_from_config(surgeon, request.options,
                                                                  options.padding, plan.warnings)));
        if (follows_accelerator(surgeon)) part.steps.back().provider = provider;
      } catch (const UsageError& error) {
        throw UsageError(text("{}: {}", place, error.what()), error.hint());
      }
    }
    if (pass.removes_duplicate_initializers)
      add_stage(part, {"remove_duplicate_initializers", "DeduplicateInitializers"}, options);
    if (pass.layout) part.layout = pass.layout;
  }
  return part;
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
void add_builds(const Workflow& workflow, const std::string& output, const ApplyOptions& options,
                Plan& plan) {
  const bool together =
      workflow.builds.size() == 1 || work_on_different_components(workflow.builds);
  for (const Workflow::Build& build : workflow.builds) {
    std::string path = output.empty() ? workflow.output : output;
    if (!together && !path.empty()) path = fs::path(path) / build.name;
    if (output.empty() && !build.output.empty()) path = build.output;
    const auto same = std::ranges::find(plan.jobs, path, &Job::output);
    if (same != plan.jobs.end() && !together && !path.empty())
      throw Error(text("two builds change the same model and write to {}", path));
    Job& job = together && same != plan.jobs.end() ? *same : plan.jobs.emplace_back(Job{path, {}});
    job.parts.push_back(part_of_build(build, workflow.provider, options, plan));
  }
}

void add_config(const ApplyOptions& options, bool has_model, const std::string& output,
                Plan& plan) {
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

Step fixing_step(const ApplyOptions& options, const std::map<std::string, int64_t>& sizes) {
  return step_of(registry_of(options).find("FixDimensions"),
                 {{"sizes", Json(sizes).dump(-1, ' ', false, Json::error_handler_t::replace)}});
}

Plan make_plan(const ApplyOptions& options, const std::optional<std::string>& input,
               const std::string& output) {
  check_combination(options);
  Plan plan;
  plan.input = input.value_or("");
  if (!options.execution_provider.empty())
    plan.target = &find_target(options.execution_provider, options.device);
  if (options.config.empty() && options.config_json.empty()) {
    plan.jobs.push_back({output, {part_of_flags(options, plan)}});
  } else {
    add_config(options, !input || !input->empty(), output, plan);
  }
  if (options.onnx_standard)
    for (Job& job : plan.jobs) add_stage(job.parts.emplace_back(), kStandardStage, options);
  return plan;
}

}  // namespace graft
