#pragma once

#include <functional>
#include <vector>

#include "analysis/analysis.h"
#include "graft/match.h"

namespace graft {

/// Returns true to stop the search.
using OnMatch = std::function<bool(const std::vector<Match::Binding>&)>;

/// Calls `on_match` for each way that `pattern` matches at `root`. True if it was stopped.
bool for_each_match(const Pattern& pattern, const Node& root, Analysis& analysis,
                    const OnMatch& on_match);

/// The one operator by which a graph differs from a pattern.
struct Slip {
  const Node* found;
  OpId needed;
};

using OnNearMatch = std::function<bool(const std::vector<Match::Binding>&, const Slip&)>;

/// Likewise for each way that a large pattern would match if one inner operator were another.
bool for_each_near_match(const Pattern& pattern, const Node& root, Analysis& analysis,
                         const OnNearMatch& on_match);

/// The operators that the root of `pattern` can be.
std::vector<OpId> root_operators(const Pattern& pattern);

}  // namespace graft
