#pragma once

#include <functional>
#include <optional>

#include "graft/surgeon.h"
#include "ops/facts.h"

// What the clean-up surgeons share.
namespace graft::cleanup {

/// Up to this many elements a constant is an operand, such as a shape, and not a weight.
inline constexpr int64_t kLargestOperand = 16;
/// What a rewrite may add to the model's constants in return for a node.
inline constexpr uint64_t kMostBytesAdded = 1024;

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

/// A standard operator with a first input and a first output, whose attributes are all known.
bool is_ordinary(const Node& node);

/// The producer of `value`, if it is ordinary and of that operator.
const Node* ordinary_producer(const Value* value, OpId op);

/// The node that makes the only use of `value`, if it is ordinary and in the same graph.
const Node* only_reader(const Value* value);

/// A runtime picks an integer kernel for a node that stands between these operators.
bool reads_dequantized(const Node& node);
bool touches_quantization(const Node& node);

/// The amounts of a `Pad` for every axis: all those before, then all those after.
std::optional<Ints> pad_amounts(const NodeFacts& pad);

/// Before IR version 4 each constant has to be an input too, and so can neither come nor go. This
/// takes them off the list, and raises the version.
void unlist_constants(Rewriter& rewriter);

}  // namespace graft::cleanup
