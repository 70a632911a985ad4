#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ops/facts.h"

namespace graft {

/// The outputs of a node whose inputs are constants, given their inferred types. A recipe (a
/// reshape, transpose, slice or concatenation) may be of any size; nothing else is read or computed
/// beyond `size_limit` elements. Null if that is not enough, if the operator is not known, or if
/// ONNX leaves the result undefined.
std::optional<std::vector<Tensor>> evaluate(const NodeFacts& view, const std::vector<Type>& outputs,
                                            int64_t size_limit);

/// The part of `evaluate` that does arithmetic.
std::optional<Tensor> evaluate_arithmetic(const NodeFacts& view, DType dtype, const Ints& shape);

/// For each element of `to` in order, its offset in a tensor of shape `from` that is broadcast to
/// it.
std::optional<std::vector<size_t>> broadcast_offsets(const Ints& from, const Ints& to);

/// What a `Constant` node holds, unless it is sparse or a list of strings.
std::optional<Tensor> constant_attribute(const Node& node);

/// The axes `[first, second)` that a `Shape` node reports.
std::optional<std::pair<size_t, size_t>> axes_of_shape_op(const NodeFacts& view);

/// Whether the operator gives its first input a new shape and leaves the order of its elements.
bool only_reshapes(const Node& node);

}  // namespace graft
