#include "graft/apply.h"

#include <algorithm>
#include <filesystem>

#include "base/strings.h"
#include "package/targets.h"
#include "pipeline/operation.h"
#include "pipeline/surgery.h"

namespace graft {
namespace {

Report report_for(const Plan& plan) {
  Report report;
  report.input = plan.input;
  report.warnings = plan.warnings;
  if (plan.target) report.target = text("{}/{}", plan.target->provider, plan.target->device);
  return report;
}

Report run(const Plan& plan, const ApplyOptions& options) {
  std::vector<std::string> outputs;
  for (const Job& job : plan.jobs) {
    if (job.output.empty() && !options.dry_run)
      throw UsageError("an output path is needed", "give -o OUT, or --dry_run");
    if (!job.output.empty()) outputs.push_back(job.output);
  }
  Report report = report_for(plan);
  report.output = join(outputs);

  const auto make =
      std::filesystem::is_directory(plan.input) ? operation_on_package : operation_on_file;
  std::vector<std::unique_ptr<Operation>> operations;
  operations.reserve(plan.jobs.size());
  for (const Job& job : plan.jobs) operations.push_back(make(plan, job, options));
  for (const auto& operation : operations) operation->operate(report);
  if (options.dry_run) return report;
  for (const auto& operation : operations) operation->stage(report);
  for (const auto& operation : operations) operation->publish(report);
  return report;
}

}  // namespace

Report apply(Model& model, const ApplyOptions& options) {
  const Plan plan = make_plan(options, std::nullopt, "");
  if (plan.jobs.size() > 1)
    throw UsageError("the config has several builds, and a model in memory can take only one");
  Report report = report_for(plan);
  Surgery surgery(plan, options);
  report.models.push_back(surgery.run(model, "", parts_for_lone_model(plan.jobs.front())).report);
  surgery.finish();
  return report;
}

Report apply(const std::string& input, const std::string& output, const ApplyOptions& options) {
  const Plan plan = make_plan(options, input, output);
  if (plan.input.empty())
    throw UsageError("a model is needed", "give MODEL, or a workflow that has an input_model");
  try {
    return run(plan, options);
  } catch (const std::filesystem::filesystem_error& error) {
    const std::filesystem::path& path = error.path2().empty() ? error.path1() : error.path2();
    throw Error(text("{}: {}", path.empty() ? plan.input : path.string(), error.code().message()));
  }
}

}  // namespace graft
