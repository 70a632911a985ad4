#pragma once

#include <functional>

#include "graft/surgeon.h"

// What the clean-up surgeons share.
namespace graft::cleanup {

/// Commits the edit in which `make` stages a replacement for a node's output.
bool replace(Rewriter& rewriter, const Value* output,
             const std::function<const Value*(Edit&)>& make);

/// An initializer or the output of a `Constant` node, as opposed to something computed from them.
bool is_stored(const Value& value);

/// False for the target of a `Reshape` that has both -1 and a real 0. Runtimes accept that when
/// it is computed, but the model is invalid once it is a constant.
bool may_be_stored(const Value* value, const Tensor& tensor);

/// Whether the node is an `Identity` that a graph needs in order to return its input by that name.
bool only_names_an_output(const Node& node);

}  // namespace graft::cleanup
