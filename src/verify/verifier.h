#pragma once

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "graft/observer.h"
#include "verify/comparer.h"
#include "verify/region.h"

namespace graft {

/// Verifies the surgery on one model: each rewrite by itself, and the whole if it is small or
/// there are feeds for it.
class Verifier final : public Observer {
 public:
  explicit Verifier(VerifyOptions options);

  void before_surgery(const Model& original) override;
  void before_rewrite(const StagedRewrite& rewrite) override;
  /// Fills in `report.checks`. Throws `VerificationFailed` or `VerificationNotRun`.
  void after_surgery(const Model& result, ModelReport& report) override;

  /// Those of the options' feeds that the whole model was run on.
  const std::vector<std::string>& feeds_used() const { return feeds_used_; }

 private:
  void add_changes_without_regions(const ModelReport& report);
  void run(const std::vector<size_t>& pairs, const Model& result);
  void run_whole_on_feeds();
  void record(size_t pair, const Verification& result);
  void require_coverage(ModelReport& report) const;

  Comparer comparer_;
  RegionCutter cutter_;
  /// The first is that of the whole model. The comparer knows a pair by its index here.
  std::vector<Check> checks_;
  /// The checks of changes that do more than replace values. Many of those cannot be run apart
  /// from the model.
  std::set<size_t> model_wide_;
  std::vector<size_t> submitted_;
  std::unordered_map<std::string, size_t> by_key_;
  std::map<std::string, size_t> staged_counts_;
  std::vector<std::string> feeds_used_;
  bool runs_whole_ = false;
};

}  // namespace graft
