#pragma once

#include "graft/model.h"

namespace graft {

/// The attentions of a model, by the form that they have.
struct AttentionCount {
  size_t spelled_out = 0;
  /// Those that are one operator, GroupQueryAttention included.
  size_t fused = 0;

  size_t total() const { return spelled_out + fused; }
};

/// A spelled-out attention is counted by its outline, so that one is found even if no surgeon can
/// read it: a softmax between two products, the first of which has no constant factor.
AttentionCount count_attentions(const Model& model);

}  // namespace graft
