#pragma once

#include "surgeons/weights/readers.h"

// Products of 8-bit integers. The activations are rounded as the model runs, with one scale for
// the whole tensor, and the weight has one for each result. For many tokens at once, that is the
// CPU's fastest kernel.
namespace graft::weights {

/// Whether the model has attentions, and none is causal or has a cache. A decoder has a few
/// activations so large that one scale would leave nothing of the others.
bool is_encoder(Rewriter& rewriter);

bool suits_integer_product(Analysis& analysis, const Weight& weight, const BlockFormat& format);

Rounded round_for_integer_product(const Weight& weight);

/// Stages `x` times the weight.
const Value* integer_product(Edit& edit, const Value* x, const Weight& weight,
                             const BlockMatrix& matrix);

/// Gives a Gelu that only this product is to round its tanh form, which is faster.
void hasten_gelu_before(Rewriter& rewriter, const Node& product);

}  // namespace graft::weights
