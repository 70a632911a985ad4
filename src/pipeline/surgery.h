#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "package/interface_changes.h"
#include "pipeline/plan.h"

namespace graft {

/// Runs the steps of one job on each of its models, and judges the result as a whole.
class Surgery {
 public:
  struct Result {
    ModelReport report;
    InterfaceChanges interface;
    bool changed = false;
  };

  Surgery(const Plan& plan, const ApplyOptions& options) : plan_(plan), options_(options) {}

  /// Lets in the repeated definitions that one of the steps is there to remove.
  std::unique_ptr<Model> read(const std::string& path, const std::vector<const Part*>& parts);

  /// `component` is empty for a model that is not in a package.
  Result run(Model& model, const std::string& component, const std::vector<const Part*>& parts);

  /// After the last model. Throws if a fixed dimension is in none, or if `strict` is not met.
  void finish() const;

 private:
  /// What a step came to over all models.
  struct Tally {
    const Step* step;
    size_t applied = 0;
    std::string first_decline = {};
  };

  std::map<std::string, int64_t> sizes_for(const Model& model, bool is_component);
  void run_steps(const std::vector<const Step*>& steps, Model& model, Result& result);
  void count(const Step& step, const SurgeonReport& report);

  const Plan& plan_;
  const ApplyOptions& options_;
  std::vector<Tally> tallies_;
  std::set<std::string> dims_fixed_;
  /// What reading the model did on behalf of a surgeon, by its name.
  std::map<std::string, size_t> done_by_reader_;
};

}  // namespace graft
