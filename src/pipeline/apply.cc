#include "graft/apply.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/strings.h"
#include "graft/verify.h"
#include "io/entries.h"
#include "pipeline/config_plan.h"
#include "pipeline/job.h"
#include "pipeline/profiles.h"
#include "pipeline/step_runner.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

Report report_for(const Plan& plan) {
  Report report;
  report.input = plan.capture ? plan.capture->checkpoint : plan.input.string();
  report.warnings = plan.warnings;
  report.differences = plan.differences;
  if (plan.target) report.target = text("{}/{}", plan.target->provider, plan.target->device);
  return report;
}

// A provider may have another backend for each device, so verification is told both.
std::optional<VerifyOptions> on_target(std::optional<VerifyOptions> checks,
                                       const ApplyOptions& options) {
  if (checks && checks->execution_provider.empty() && !options.execution_provider.empty()) {
    const Target& target = find_target(options.execution_provider, options.device);
    checks->execution_provider = text("{}/{}", target.provider, target.device);
  }
  return checks;
}

// After the write this costs nothing. Without one, it reads the weights.
void measure_errors(Report& report) {
  for (ModelReport& model : report.models)
    for (SurgeonReport& surgeon : model.surgeons)
      for (RoundedWeight& weight : surgeon.weights)
        if (weight.measure_error) weight.error = std::exchange(weight.measure_error, {})();
}

using Jobs = std::vector<std::unique_ptr<Job>>;

// What the run reads besides models.
std::vector<fs::path> side_inputs(const Plan& plan, const ApplyOptions& options) {
  std::vector<fs::path> files(options.protected_files.begin(), options.protected_files.end());
  if (!options.config.empty()) files.emplace_back(options.config);
  if (!options.calibration_data.empty()) files.emplace_back(options.calibration_data);
  if (plan.verify) files.insert(files.end(), plan.verify->feeds.begin(), plan.verify->feeds.end());
  return files;
}

// Each job protects its own input. This keeps it from the side inputs and from other jobs.
void check_files(const std::vector<fs::path>& side, const Jobs& jobs, const RunHooks& hooks) {
  RunFiles all{side};
  std::set<Entry> needed, written;
  for (const fs::path& file : side) needed.merge(entries_behind(file));
  for (const auto& job : jobs) {
    RunFiles files = job->files();
    for (const fs::path& file : files.written) {
      if (needed.empty() && jobs.size() == 1) break;
      if (needed.contains(entry_at(file)))
        throw UsageError(
            text("{}: writing it would destroy a file that this run reads", file.string()),
            "choose another name for the output");
      if (!written.insert(entry_at(file)).second)
        throw UsageError(text("{}: two builds would write it", file.string()));
    }
    std::ranges::move(files.read, std::back_inserter(all.read));
    std::ranges::move(files.written, std::back_inserter(all.written));
  }
  if (hooks.check_files) hooks.check_files(all);
}

// A job locks its output. All runs take their locks in the same order, so that no two of them
// wait for each other.
Jobs make_jobs(const Plan& plan, const ApplyOptions& options, const RunHooks& hooks) {
  std::multimap<fs::path, size_t> by_path;
  for (const Plan::Output& output : plan.outputs)
    by_path.emplace(output.path.empty() ? output.path : real_folder(output.path), by_path.size());
  const auto make_job = fs::is_directory(plan.input) ? package_job : file_job;
  Jobs jobs(plan.outputs.size());
  for (const auto& [real, index] : by_path) {
    const Plan::Output& output = plan.outputs[index];
    jobs[index] = make_job(plan, output, options, [&options, &hooks, &output] {
      if (options.checkpoint) options.checkpoint();
      if (hooks.while_waiting) hooks.while_waiting(output.path);
    });
  }
  return jobs;
}

Report run_jobs(const Plan& plan, const ApplyOptions& options, const RunHooks& hooks) {
  std::vector<std::string> paths;
  for (const Plan::Output& output : plan.outputs) {
    if (output.path.empty() && !options.dry_run)
      throw UsageError("an output path is needed", "give -o OUT, or --dry_run");
    if (!output.path.empty()) paths.push_back(output.path.string());
  }
  Report report = report_for(plan);
  report.output = join(paths);

  const std::vector<fs::path> side = side_inputs(plan, options);
  check_files(side, {}, hooks);
  if (plan.capture && plan.capture->bindings.empty()) {
    write_export_request(plan);
    return report;
  }
  const Jobs jobs = make_jobs(plan, options, hooks);
  check_files(side, jobs, hooks);
  for (const auto& job : jobs) job->rewrite(report);
  if (!options.dry_run)
    for (const auto& job : jobs) job->write(report);
  measure_errors(report);
  check_files(side, jobs, hooks);
  if (hooks.before_publishing) hooks.before_publishing(report);
  if (options.dry_run) return report;
  for (const auto& job : jobs) job->publish(report);
  return report;
}

Report run_in_memory(const Plan& plan, Model& model, const ApplyOptions& options) {
  if (plan.outputs.size() > 1)
    throw UsageError("the config has several builds, and a model in memory can take only one");
  Report report = report_for(plan);
  StepRunner runner(plan, options);
  report.models.push_back(runner.run(model, "", groups_for_lone_model(plan.outputs[0])).report);
  runner.finish();
  measure_errors(report);
  return report;
}

Report run_on_disk(const Plan& plan, const ApplyOptions& options, const RunHooks& hooks) {
  if (plan.input.empty())
    throw UsageError("a model is needed", "give MODEL, or a workflow that has an input_model");
  try {
    return run_jobs(plan, options, hooks);
  } catch (const fs::filesystem_error& error) {
    const fs::path& path = error.path2().empty() ? error.path1() : error.path2();
    throw Error(
        text("{}: {}", (path.empty() ? plan.input : path).string(), error.code().message()));
  }
}

}  // namespace

Report apply_on_disk(const std::string& input, const std::string& output,
                     const ApplyOptions& options, const std::optional<VerifyOptions>& checks,
                     const RunHooks& hooks, const std::optional<Capture>& capture) {
  Plan plan = make_plan(options, input, output, on_target(checks, options), capture);
  if (capture && options.write.reuse_weights)
    throw UsageError("a captured model cannot reuse weights, as it has no data file yet");
  return run_on_disk(plan, options, hooks);
}

Report apply(Model& model, const ApplyOptions& options) {
  return run_in_memory(make_plan(options, std::nullopt, ""), model, options);
}

Report apply(const std::string& input, const std::string& output, const ApplyOptions& options) {
  return apply_on_disk(input, output, options, std::nullopt);
}

Report apply_verified(Model& model, const ApplyOptions& options, const VerifyOptions& checks) {
  return run_in_memory(make_plan(options, std::nullopt, "", on_target(checks, options)), model,
                       options);
}

Report apply_verified(const std::string& input, const std::string& output,
                      const ApplyOptions& options, const VerifyOptions& checks) {
  return apply_on_disk(input, output, options, checks);
}

}  // namespace graft
