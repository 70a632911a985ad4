#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "package/interface_changes.h"
#include "pipeline/plan.h"
#include "pipeline/strictness.h"

namespace graft {

/// Runs steps on each model of one output.
class StepRunner {
 public:
  struct Result {
    ModelReport report;
    InterfaceChanges interface;
    bool changed = false;
  };

  StepRunner(const Plan& plan, const ApplyOptions& options) : plan_(plan), options_(options) {}

  /// Lets in the repeated definitions that one of the steps is there to drop, and binds the
  /// weights of a captured model.
  std::unique_ptr<Model> read(const std::filesystem::path& path, const StepGroups& groups);

  /// `component` is empty for a model that is not in a package.
  Result run(Model& model, const std::string& component, const StepGroups& groups);

  /// After the last model. Throws if a fixed dimension is in none, if feeds suit none, or if
  /// `strict` is not met.
  void finish() const;

 private:
  std::map<std::string, int64_t> sizes_for(const Model& model, bool is_component);
  /// Adds one report to the result for each step, in their order.
  void run_on_engine(const std::vector<const Step*>& steps, Model& model, Observer& observer,
                     Result& result);
  void record(const Step& step, SurgeonReport report, const Model& model, Result& result);

  const Plan& plan_;
  const ApplyOptions& options_;
  Strictness strictness_;
  std::set<std::string> dims_fixed_;
  std::set<std::string> feeds_used_;
  bool has_changed_a_model_ = false;
  /// What reading the model did on behalf of a surgeon.
  std::map<const Surgeon*, size_t> done_by_reader_;
};

}  // namespace graft
