#include <algorithm>

#include "io/model_output.h"
#include "package/genai_config.h"
#include "package/package.h"
#include "pipeline/job.h"
#include "pipeline/step_runner.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

class FileJob final : public Job {
 public:
  FileJob(const Plan& plan, const Plan::Output& output, const ApplyOptions& options,
          const WhileWaiting& while_waiting)
      : plan_(plan),
        options_(options),
        wishes_(output.genai),
        groups_(groups_for_lone_model(output)),
        path_(output.path) {
    if (plan.is_from_config && !path_.empty() && !is_model_file(path_))
      path_ /= plan.input.filename();
    if (!options.dry_run) output_.emplace(path_, while_waiting);
  }

  RunFiles files() const override {
    RunFiles files{{plan_.input}, {staged_.files.begin(), staged_.files.end()}};
    if (files.written.empty() && !path_.empty()) files.written.push_back(path_);
    if (model_)
      for (const auto& file : model_->data_files) files.read.push_back(file->path());
    return files;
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
    wishes_.warn_of_missing_config(report.warnings);
    report.models.push_back(std::move(result.report));
    if (plan_.outputs.size() == 1) report.output = path_.string();
  }

  void write(Report& report) override {
    staged_ = output_->stage(*model_, write_options(options_, groups_, *model_));
    add_written(staged_, report);
  }

  // If the last steps fail, the data keeps a hidden name, and a further warning says so.
  void publish(Report& report) override {
    const WriteResult& result = output_->publish();
    if (result.warnings.size() == staged_.warnings.size()) return;
    report.warnings.push_back(result.warnings.back());
    for (size_t i = 0; i < result.files.size(); ++i)
      std::ranges::replace(report.files_written, staged_.files[i], result.files[i]);
  }

 private:
  const Plan& plan_;
  const ApplyOptions& options_;
  const GenaiWishes& wishes_;
  StepGroups groups_;
  fs::path path_;
  std::unique_ptr<Model> model_;
  std::optional<ModelOutput> output_;
  WriteResult staged_;
};

}  // namespace

std::unique_ptr<Job> file_job(const Plan& plan, const Plan::Output& output,
                              const ApplyOptions& options, const WhileWaiting& while_waiting) {
  return std::make_unique<FileJob>(plan, output, options, while_waiting);
}

}  // namespace graft
