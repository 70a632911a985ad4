#include "graft/apply.h"

#include "pipeline/plan.h"
#include "pipeline/targets.h"

namespace graft {
namespace {

Report run(const Plan& plan, Model& model, const ApplyOptions& options) {
  Report report;
  if (plan.target) report.target = text("{}/{}", plan.target->provider, plan.target->device);
  report.models.push_back(run_plan(plan, model, options));
  return report;
}

}  // namespace

Report apply(Model& model, const ApplyOptions& options) {
  return run(make_plan(options), model, options);
}

Report apply(const std::string& input, const std::string& output, const ApplyOptions& options) {
  const Plan plan = make_plan(options);
  if (output.empty() && !options.dry_run)
    throw UsageError("an output path is needed", "give -o OUT, or --dry_run");
  const std::unique_ptr<Model> model = read_model(input);
  Report report = run(plan, *model, options);
  report.input = input;
  report.output = output;
  if (options.dry_run) return report;
  WriteResult written = write_model(*model, output, options.write);
  report.files_written = std::move(written.files);
  report.bytes_written = written.bytes;
  report.warnings = std::move(written.warnings);
  return report;
}

}  // namespace graft
