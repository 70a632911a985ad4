#pragma once

#include <vector>

#include "analysis/analysis.h"
#include "graft/outcome.h"
#include "graft/text.h"

// A sum in which every expert runs, and is then weighted by
// `ReduceSum(routing_weights * (selected == id))`. What the experts are is left to the caller.
namespace graft::surgeons {

template <class... Args>
Outcome untraced(Format<Args...> format, const Args&... arguments) {
  return Outcome::declined("not-a-dense-layer", text<Args...>(format, arguments...));
}

/// A value that is compared with two or more constants.
struct Selection {
  const Value* selected;
  std::vector<const Node*> tests;

  /// Where to report a decline.
  const Node& site() const { return selected->producer() ? *selected->producer() : *tests.front(); }
};

/// In the order of the graph.
std::vector<Selection> find_selections(Analysis& analysis, const Graph& graph);

/// From `selected == id` to that expert's term of the sum.
struct Branch {
  int64_t id = 0;
  const Value* routing_weights = nullptr;
  /// The expert's result, before it is weighted.
  const Value* output = nullptr;
  const Value* term = nullptr;
};

/// Fills in as much of `branch` as it finds.
Outcome trace_branch(Analysis& analysis, const Value* selected, const Node& test, Branch& branch);

/// Sorts the branches by id, and finds the sum of all their terms and of nothing else.
Outcome join_branches(Analysis& analysis, std::vector<Branch>& branches, const Value*& result);

}  // namespace graft::surgeons
