#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "ops/facts.h"

namespace graft {

/// The outputs of a node whose inputs are constants, given their inferred types. A reshape,
/// transpose, slice or concatenation is a recipe and may be of any size; nothing else is read or
/// computed beyond `size_limit` elements. Null if that is not enough, if the operator has no
/// evaluator, or if the result is undefined, disputed among runtimes, or an error.
std::optional<std::vector<Tensor>> evaluate(const NodeFacts& view, const std::vector<Type>& outputs,
                                            int64_t size_limit);

/// The same for the operators that have a recipe, casts and arithmetic among them, at any size.
std::optional<std::vector<Tensor>> evaluate_as_recipes(const NodeFacts& view,
                                                       const std::vector<Type>& outputs);

/// For each element of `to` in order, its offset in a tensor of shape `from` that is broadcast to
/// it.
std::optional<std::vector<size_t>> broadcast_offsets(const Ints& from, const Ints& to);

/// What a `Constant` node holds, unless it is sparse or a list of strings.
std::optional<Tensor> constant_attribute(const Node& node);

/// The axes `[first, second)` that a `Shape` node reports.
std::optional<std::pair<size_t, size_t>> axes_of_shape_op(const NodeFacts& view);

}  // namespace graft
