#pragma once

#include "surgeons/lowering/norms.h"
#include "surgeons/lowering/rotation_builder.h"

// What the GroupQueryAttention that is lowered does, part by part.
namespace graft::lowering {

/// graft knows all its attributes and inputs, and they fit together.
Outcome prove_gqa_understood(Match& m);
/// The norm whose weight is in `slot`, of `heads` that lie along the last axis.
Norm norm_of_heads(Edit& edit, const Node& node, const Value* heads, size_t slot);
/// With the positions that the kernel works out.
Rotation rotation_inside(Edit& edit, const Node& node);

Outcome lower_attention_kernel(Match& m, Edit& edit, Vocabulary vocabulary);

}  // namespace graft::lowering
