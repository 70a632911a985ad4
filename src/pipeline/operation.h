#pragma once

#include <memory>

#include "pipeline/plan.h"

namespace graft {

/// One job on its input, in three parts, so that nothing is written until every job has succeeded.
class Operation {
 public:
  virtual ~Operation() = default;

  /// Reads and rewrites, in memory.
  virtual void operate(Report& report) = 0;
  /// Writes what can be written out of sight.
  virtual void stage(Report& report) = 0;
  virtual void publish(Report& report) = 0;
};

std::unique_ptr<Operation> operation_on_file(const Plan& plan, const Job& job,
                                             const ApplyOptions& options);
std::unique_ptr<Operation> operation_on_package(const Plan& plan, const Job& job,
                                                const ApplyOptions& options);

/// The parts of a job for a model that is not in a package. Throws if one names other components.
std::vector<const Part*> parts_for_lone_model(const Job& job);

/// The caller's options, with the layout that the last of the parts asks for.
WriteOptions write_options(const ApplyOptions& options, const std::vector<const Part*>& parts,
                           const Model& model);

}  // namespace graft
