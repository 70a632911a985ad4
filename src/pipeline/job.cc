#include "pipeline/job.h"

#include <algorithm>

#include "olive/workflow.h"

namespace graft {

StepGroups groups_for_lone_model(const Plan::Output& output) {
  StepGroups groups;
  for (const StepGroup& group : output.groups) {
    for (const std::string& name : group.components)
      if (name != "decoder" && name != "model")
        throw UsageError(text("a single model has no component {}", quote(name)),
                         "give the package's folder as MODEL");
    if (group.share == Share::all || group.share == Share::main) groups.push_back(&group);
  }
  return groups;
}

WriteOptions write_options(const ApplyOptions& options, const StepGroups& groups,
                           const Model& model) {
  WriteOptions write = options.write;
  for (const StepGroup* group : groups)
    if (group->layout) write = *group->layout;
  write.reuse_weights = options.write.reuse_weights;
  write.progress = options.write.progress;
  fit_layout_to(model, write);
  return write;
}

void add_written(const WriteResult& written, Report& report) {
  std::ranges::copy(written.files, std::back_inserter(report.files_written));
  std::ranges::copy(written.warnings, std::back_inserter(report.warnings));
  report.bytes_written += written.bytes;
}

}  // namespace graft
