#pragma once

#include "graft/edit.h"

namespace graft::surgeons {

/// Records that sequence boundaries are taken to be in the form that the kernel needs.
void assume_ordered_boundaries(Edit& edit);

/// Attention within each of the sequences that `boundaries` marks off. The operands are
/// `[tokens, heads * size]`, and so is the result.
const Value* packed_attention(Edit& edit, const Inputs& operands, const Value* boundaries,
                              Attributes attributes);

/// From `[1, heads, tokens, size]` to `[tokens, heads * size]`.
const Value* as_token_rows(Edit& edit, const Value* x);

}  // namespace graft::surgeons
