#pragma once

#include <optional>

#include "rewrite/build.h"

// Stages arithmetic on sizes and indices. What is static becomes a constant, since the targets
// that need lowering are those that compile for fixed shapes.
namespace graft::lowering {

/// The size of an axis, counted from either end, if it is a known number.
std::optional<int64_t> static_size(Edit& edit, const Value* x, int64_t axis);
/// Whether two axes, each counted from either end, are proved to be equally long.
bool same_size(Edit& edit, const Value* a, int64_t a_axis, const Value* b, int64_t b_axis);

/// `edit.op`, or its result if all inputs are literal constants.
const Value* fold(Edit& edit, OpId op, const Inputs& inputs, Attributes attributes = {});
/// One int64 vector from several.
const Value* join_sizes(Edit& edit, const Inputs& parts);
/// `build::concat` of the parts that are not known to be empty along the axis.
const Value* joined(Edit& edit, Inputs parts, int64_t axis);
/// `x`, if it has that shape already.
const Value* with_shape(Edit& edit, const Value* x, const Ints& shape);

/// 0, 1, ... up to `count`, an int64[1]. If that is known to be at most `bound`, no Range is
/// needed.
const Value* count_up(Edit& edit, const Value* count, std::optional<int64_t> bound = {});
/// Appends `count`, an int64[1], copies of the scalar `fill` along an axis counted from the end.
const Value* pad_end(Edit& edit, const Value* x, int64_t axis, const Value* count,
                     const Value* fill);

}  // namespace graft::lowering
