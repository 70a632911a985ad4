#pragma once

#include "analysis/analysis.h"

// Following a value back through operators that keep its numbers.
namespace graft {

/// `Cast` or `CastLike`.
bool is_cast(const Node& node);

/// Whether the node passes its input on, at most in another float type.
bool is_float_cast(Analysis& analysis, const Node& node);

/// What `value` is a copy of, in another shape.
const Value* before_reshapes(const Value* value);

/// What `value` is a copy of, in another float type.
const Value* before_float_casts(Analysis& analysis, const Value* value);

/// What `value` is a copy of, in another shape or as another of int32 and int64.
const Value* before_index_moves(Analysis& analysis, const Value* value);

/// The one node, in the same graph, that reads the numbers of `value`, if it does so just once.
const Node* sole_reader(const Value* value);

bool is_last_axis(Analysis& analysis, int64_t axis, const Value* data);

/// Of a binary node: the operand that is not `known`. Null if neither is.
const Value* other_operand(const Node& node, const Value* known);

/// Whether a `Reduce*` node reduces exactly the last axis.
bool reduces_last_axis(Analysis& analysis, const Node& node);

}  // namespace graft
