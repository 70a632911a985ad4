#pragma once

#include <vector>

#include "graft/edit.h"

// Stages common operators in the spelling that the model's opset wants, and skips those that
// would do nothing.
namespace graft::build {

const Value* cast(Edit& edit, const Value* x, DType to);
/// In `sizes`, 0 keeps a size and -1 takes what is left.
const Value* reshape(Edit& edit, const Value* x, const Ints& sizes);
const Value* transpose(Edit& edit, const Value* x, const Ints& permutation);
const Value* unsqueeze(Edit& edit, const Value* x, const Ints& axes);
const Value* squeeze(Edit& edit, const Value* x, const Ints& axes);
const Value* concat(Edit& edit, const Inputs& parts, int64_t axis);
const Value* slice(Edit& edit, const Value* x, int64_t axis, int64_t start, int64_t end);
Inputs split(Edit& edit, const Value* x, int64_t axis, const Ints& sizes);
/// `op` is one of the `Reduce*` operators.
const Value* reduce(Edit& edit, OpId op, const Value* x, const Ints& axes, bool keep_dims);

/// The size of one axis as an int64[1]. It is a constant, or is read from the first model input
/// of lowest rank that has that size, so that all layers share it; failing both, from `x`.
const Value* size_of(Edit& edit, const Value* x, int64_t axis);

/// A symbolic size as an int64[1] computed from the model's inputs; null if they do not determine
/// it. `holder` has that size in its shape or its contents.
const Value* size_from_inputs(Edit& edit, const Dim& size, const Value* holder);

}  // namespace graft::build
