#pragma once

#include "graft/surgeon.h"
#include "recognition/attention.h"

// What the surgeons that recognise attention and rotations share.
namespace graft::surgeons {

/// A `MatMul` that weights values by a softmax. `read_attention` decides what it really is.
Var spelled_attention(Pattern& p);

/// `heads.value` in another layout, which is not the transposed one.
const Value* in_layout(Edit& edit, const Heads& heads, HeadLayout layout);

/// Replaces `original`, which the variables of `result.sizes` index, by `result`. Where the graph
/// goes on to regroup it by token, that value is replaced too, so no transpose is left to undo.
Outcome replace_heads(Edit& edit, const Element& original, Heads result);

/// Low enough to hide a score, yet finite even when added to one: a row of minus infinity would
/// turn into NaN, which reaches real tokens in the next layer.
const Value* hiding_score(Edit& edit, DType dtype);

/// Records that `score` is taken to hide a key, unless it hides any score of that type.
void assume_small_scores(Edit& edit, double score, DType dtype);

/// Records what the meaning of a mask rests on.
void assume_mask_means(Edit& edit, const MaskMeaning& mask, DType dtype);

/// Records that results change at the zeros of `padding`. `prove_padding_stays_apart` comes first.
void assume_padding_is_unused(Edit& edit, const Value* padding);

}  // namespace graft::surgeons
