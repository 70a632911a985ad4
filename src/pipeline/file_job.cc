#include "package/genai_config.h"
#include "package/package.h"
#include "pipeline/job.h"
#include "pipeline/step_runner.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

class FileJob final : public Job {
 public:
  FileJob(const Plan& plan, const Plan::Output& output, const ApplyOptions& options)
      : plan_(plan), options_(options), groups_(groups_for_lone_model(output)), path_(output.path) {
    if (plan.is_from_config && !path_.empty() && !is_model_file(path_))
      path_ /= plan.input.filename();
  }

  void rewrite(Report& report) override {
    StepRunner runner(plan_, options_);
    model_ = runner.read(plan_.input, groups_);
    StepRunner::Result result = runner.run(*model_, "", groups_);
    runner.finish();
    const fs::path config = fs::path(path_).replace_filename(GenaiConfig::kFileName);
    if (result.changed && !path_.empty() && fs::exists(path_) && fs::exists(config))
      report.warnings.push_back(
          text("{} is left as it is; give its folder as MODEL to have it follow the surgery",
               config.string()));
    report.models.push_back(std::move(result.report));
    if (plan_.outputs.size() == 1) report.output = path_.string();
  }

  void write(Report& /*report*/) override {}

  void publish(Report& report) override {
    add_written(write_model(*model_, path_.string(), write_options(options_, groups_, *model_)),
                report);
  }

 private:
  const Plan& plan_;
  const ApplyOptions& options_;
  StepGroups groups_;
  fs::path path_;
  std::unique_ptr<Model> model_;
};

}  // namespace

std::unique_ptr<Job> file_job(const Plan& plan, const Plan::Output& output,
                              const ApplyOptions& options) {
  return std::make_unique<FileJob>(plan, output, options);
}

}  // namespace graft
