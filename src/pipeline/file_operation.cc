#include <filesystem>
#include <limits>

#include "package/genai_config.h"
#include "package/package.h"
#include "pipeline/operation.h"
#include "pipeline/surgery.h"
#include "platform/file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// Protobuf's 2 GiB, less room for what surgery adds.
constexpr uint64_t kLargestInlineModel = 2'000'000'000;

uint64_t stored_size(const Model& model) {
  uint64_t size = model.file ? model.file->size() : 0;
  for (const auto& file : model.data_files) size += file->size();
  return size;
}

class FileOperation final : public Operation {
 public:
  FileOperation(const Plan& plan, const Job& job, const ApplyOptions& options)
      : plan_(plan), options_(options), parts_(parts_for_lone_model(job)), output_(job.output) {
    if (plan.is_from_config && !output_.empty() && !is_model_file(output_))
      output_ = fs::path(output_) / fs::path(plan.input).filename();
  }

  void operate(Report& report) override {
    Surgery surgery(plan_, options_);
    model_ = surgery.read(plan_.input, parts_);
    Surgery::Result result = surgery.run(*model_, "", parts_);
    surgery.finish();
    const fs::path config = fs::path(output_).replace_filename(GenaiConfig::kFileName);
    if (result.changed && !output_.empty() && fs::exists(output_) && fs::exists(config))
      report.warnings.push_back(
          text("{} is left as it is; give its folder as MODEL to have it follow the surgery",
               config.string()));
    report.models.push_back(std::move(result.report));
    if (plan_.jobs.size() == 1) report.output = output_;
  }

  void stage(Report& /*report*/) override {}

  void publish(Report& report) override {
    WriteResult written = write_model(*model_, output_, write_options(options_, parts_, *model_));
    std::ranges::move(written.files, std::back_inserter(report.files_written));
    std::ranges::move(written.warnings, std::back_inserter(report.warnings));
    report.bytes_written += written.bytes;
  }

 private:
  const Plan& plan_;
  const ApplyOptions& options_;
  std::vector<const Part*> parts_;
  std::string output_;
  std::unique_ptr<Model> model_;
};

}  // namespace

std::vector<const Part*> parts_for_lone_model(const Job& job) {
  std::vector<const Part*> parts;
  for (const Part& part : job.parts) {
    for (const std::string& name : part.components)
      if (name != "decoder" && name != "model")
        throw UsageError(text("a single model has no component {}", quote(name)),
                         "give the package's folder as MODEL");
    parts.push_back(&part);
  }
  return parts;
}

WriteOptions write_options(const ApplyOptions& options, const std::vector<const Part*>& parts,
                           const Model& model) {
  WriteOptions write = options.write;
  for (const Part* part : parts)
    if (part->layout) write = *part->layout;
  write.reuse_weights = options.write.reuse_weights;
  write.progress = options.write.progress;
  // As in Olive, a model that is too large to be inline gets external data all the same.
  if (write.size_threshold == std::numeric_limits<uint64_t>::max() &&
      stored_size(model) > kLargestInlineModel)
    write.size_threshold = WriteOptions().size_threshold;
  return write;
}

std::unique_ptr<Operation> operation_on_file(const Plan& plan, const Job& job,
                                             const ApplyOptions& options) {
  return std::make_unique<FileOperation>(plan, job, options);
}

}  // namespace graft
