#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

class Analysis;

/// An edit that is about to be committed. Both what goes and what comes can still be walked.
struct StagedRewrite {
  std::string_view surgeon;
  const Node& site;
  /// The nodes that the rule's pattern matched.
  std::vector<const Node*> matched;
  /// Each original value, with the one that takes its place.
  std::vector<std::pair<const Value*, const Value*>> replacements;
  const std::vector<Remark>& remarks;
  Analysis& analysis;

  /// Inputs that the model has only after this edit, and those that it has only before.
  Inputs added_inputs = {};
  Inputs removed_inputs = {};
  /// Values that the edit assumes to hold these tensors.
  std::vector<std::pair<const Value*, Tensor>> suppositions = {};
  /// How many changes the report counts it as.
  size_t count = 1;
  /// False for a restructuring, and if it also amends nodes, copies graphs, or changes the model's
  /// interface or weights.
  bool only_replaces = true;
};

/// Watches the surgery on each model. If it throws, nothing is written.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void before_surgery(const Model& model) = 0;
  /// Not called for an edit that computes no value in another way, such as a renaming, nor for
  /// changes that a surgeon makes directly to the model.
  virtual void before_rewrite(const StagedRewrite& /*rewrite*/) {}
  virtual void after_surgery(const Model& model, ModelReport& report) = 0;

  /// Called often, to give the chance to cancel.
  virtual void checkpoint() {}
  /// Told of work that takes minutes, such as calibration: the share of that task which is done.
  virtual void progress(std::string_view /*task*/, double /*share*/) {}
  /// Asks for a further pass, which reports as declines the sites that one operator spoils.
  virtual bool wants_near_misses() const { return false; }
};

}  // namespace graft
