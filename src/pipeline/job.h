#pragma once

#include <memory>

#include "pipeline/disk_run.h"
#include "pipeline/plan.h"
#include "platform/lock.h"

namespace graft {

/// Makes one output of a plan. Every job gets through each of these calls before any job starts on
/// the next, so that nothing shows until all have succeeded.
class Job {
 public:
  virtual ~Job() = default;

  virtual RunFiles files() const = 0;
  /// Reads and rewrites, in memory.
  virtual void rewrite(Report& report) = 0;
  /// Writes what can be written out of sight.
  virtual void write(Report& report) = 0;
  virtual void publish(Report& report) = 0;
};

/// Unless it is a dry run, a job waits for other runs that write to its output.
std::unique_ptr<Job> file_job(const Plan& plan, const Plan::Output& output,
                              const ApplyOptions& options, const WhileWaiting& while_waiting);
std::unique_ptr<Job> package_job(const Plan& plan, const Plan::Output& output,
                                 const ApplyOptions& options, const WhileWaiting& while_waiting);

/// The groups for a model that is not in a package. Throws if one names other components.
StepGroups groups_for_lone_model(const Plan::Output& output);

/// The caller's options, with the layout that the last of the groups asks for.
WriteOptions write_options(const ApplyOptions& options, const StepGroups& groups,
                           const Model& model);

void add_written(const WriteResult& written, Report& report);

}  // namespace graft
