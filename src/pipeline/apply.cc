#include "graft/apply.h"

#include "base/strings.h"
#include "graft/verify.h"
#include "pipeline/job.h"
#include "pipeline/profiles.h"
#include "pipeline/step_runner.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

Report report_for(const Plan& plan) {
  Report report;
  report.input = plan.input.string();
  report.warnings = plan.warnings;
  if (plan.target) report.target = text("{}/{}", plan.target->provider, plan.target->device);
  return report;
}

Report run_jobs(const Plan& plan, const ApplyOptions& options) {
  std::vector<std::string> paths;
  for (const Plan::Output& output : plan.outputs) {
    if (output.path.empty() && !options.dry_run)
      throw UsageError("an output path is needed", "give -o OUT, or --dry_run");
    if (!output.path.empty()) paths.push_back(output.path.string());
  }
  Report report = report_for(plan);
  report.output = join(paths);

  const auto make_job = fs::is_directory(plan.input) ? package_job : file_job;
  std::vector<std::unique_ptr<Job>> jobs;
  jobs.reserve(plan.outputs.size());
  for (const Plan::Output& output : plan.outputs) jobs.push_back(make_job(plan, output, options));
  for (const auto& job : jobs) job->rewrite(report);
  if (options.dry_run) return report;
  for (const auto& job : jobs) job->write(report);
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
  return report;
}

Report run_on_disk(const Plan& plan, const ApplyOptions& options) {
  if (plan.input.empty())
    throw UsageError("a model is needed", "give MODEL, or a workflow that has an input_model");
  try {
    return run_jobs(plan, options);
  } catch (const fs::filesystem_error& error) {
    const fs::path& path = error.path2().empty() ? error.path1() : error.path2();
    throw Error(
        text("{}: {}", (path.empty() ? plan.input : path).string(), error.code().message()));
  }
}

Plan with_verification(Plan plan, const ApplyOptions& options, VerifyOptions checks) {
  if (checks.execution_provider.empty()) checks.execution_provider = options.execution_provider;
  plan.verify = std::move(checks);
  return plan;
}

}  // namespace

Report apply(Model& model, const ApplyOptions& options) {
  return run_in_memory(make_plan(options, std::nullopt, ""), model, options);
}

Report apply(const std::string& input, const std::string& output, const ApplyOptions& options) {
  return run_on_disk(make_plan(options, input, output), options);
}

Report apply_verified(Model& model, const ApplyOptions& options, const VerifyOptions& checks) {
  const Plan plan = with_verification(make_plan(options, std::nullopt, ""), options, checks);
  return run_in_memory(plan, model, options);
}

Report apply_verified(const std::string& input, const std::string& output,
                      const ApplyOptions& options, const VerifyOptions& checks) {
  return run_on_disk(with_verification(make_plan(options, input, output), options, checks),
                     options);
}

}  // namespace graft
