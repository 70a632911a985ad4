#pragma once

#include "graft/node.h"

namespace graft {

/// If `softmax` stands between two products of activations, the second of them. This goes by the
/// operators alone, and so also finds the attentions that `read_attention` declines.
const Node* product_weighted_by(const Node& softmax);

}  // namespace graft
