#pragma once

#include <functional>

#include "graft/surgeon.h"

// What the clean-up surgeons share. They look at every node, and most nodes are no near miss, so
// they walk the graph themselves and stage an edit only where there is something to do.
namespace graft::cleanup {

/// Visits the nodes of every graph that may be rewritten: outer graphs first, each in order.
void for_each_node(Rewriter& rewriter, const std::function<void(const Node&)>& visit);

/// Repeats that walk until `step` returns false, for "no change", at every node.
void settle(Rewriter& rewriter, const std::function<bool(const Node&)>& step);

/// Commits the edit in which `make` stages a replacement for a node's output.
bool replace(Rewriter& rewriter, const Value* output,
             const std::function<const Value*(Edit&)>& make);

/// An initializer or the output of a `Constant` node, as opposed to something computed from them.
bool is_stored(const Value& value);

/// Whether the node is an `Identity` that a graph needs in order to return its input by that name.
bool only_names_an_output(const Node& node);

/// Whether two runs of the node may differ.
bool may_be_random(const Node& node);

}  // namespace graft::cleanup
