#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graft/model.h"

// Questions about the values of a model. `Rewriter`, `Match` and `Edit` all give the `Analysis`
// that answers them. An answer holds until an edit changes the interface or a weight of the model.
namespace graft {

class Analysis;

/// As much of it as is known.
const Type& type_of(Analysis& analysis, const Value* value);
/// Null unless the value is proved constant.
const Tensor* constant_of(Analysis& analysis, const Value* value);
/// The number in a one-element constant of any rank.
std::optional<double> scalar_of(Analysis& analysis, const Value* value);
/// What a short list of integers holds, such as the target of a `Reshape`, in terms of the sizes of
/// the model's inputs. Null if that is not known.
const std::vector<Dim>* contents_of(Analysis& analysis, const Value* value);
/// Where the knowledge of this value's shape ran out, as a phrase for a message.
std::string explain_unknown(Analysis& analysis, const Value* value);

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
