#pragma once

#include <functional>

#include "graft/surgeon.h"

// For surgeons that find their own sites, because a pattern would report most nodes as near misses.
namespace graft {

/// Visits the nodes of every graph that may be rewritten: outer graphs first, each in order.
void for_each_node(Rewriter& rewriter, const std::function<void(const Node&)>& visit);

/// Repeats that walk until `step` returns false, for "no change", at every node.
void settle(Rewriter& rewriter, const std::function<bool(const Node&)>& step);

}  // namespace graft
