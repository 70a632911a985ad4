#pragma once

#include "analysis/attention.h"
#include "graft/surgeon.h"

// What the surgeons that recognise attention and rotations share.
namespace graft::surgeons {

/// A `MatMul` that weights values by a softmax. `read_attention` decides what it really is.
Var spelled_attention(Pattern& p);

/// `heads.value` in another layout.
const Value* in_layout(Edit& edit, const Heads& heads, HeadLayout layout);

/// Replaces `original`, which the variables of `result.sizes` index, by `result`. Where the graph
/// goes on to regroup it by token, that value is replaced too, so no transpose is left to undo.
Outcome replace_heads(Edit& edit, const Element& original, const Heads& result);

/// Replaces the output and the present keys and values by outputs 0 to 2 of `fused`.
Outcome replace_attention(Edit& edit, const Attention& attention, const Value* merged_output,
                          const Node& fused);

/// Low enough to hide a score, yet finite even when added to one: a row of minus infinity would
/// turn into NaN, which reaches real tokens in the next layer.
const Value* hiding_score(Edit& edit, DType dtype);

}  // namespace graft::surgeons
