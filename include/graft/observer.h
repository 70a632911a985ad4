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
};

/// Watches the surgery on each model. If it throws, nothing is written.
class Observer {
 public:
  virtual ~Observer() = default;

  virtual void before_surgery(const Model& model) = 0;
  /// Not called for changes that a surgeon makes directly to the model.
  virtual void before_rewrite(const StagedRewrite& /*rewrite*/) {}
  virtual void after_surgery(const Model& model, ModelReport& report) = 0;

  /// Called often, to give the chance to cancel.
  virtual void checkpoint() {}
  /// Asks for a further pass, which reports as declines the sites that one operator spoils.
  virtual bool wants_near_misses() const { return false; }
};

}  // namespace graft
