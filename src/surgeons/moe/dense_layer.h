#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "graft/surgeon.h"

namespace graft::surgeons {

/// `down(silu(gate(h)) * up(h))`.
struct Expert {
  const Node* gate = nullptr;
  const Node* up = nullptr;
  const Node* down = nullptr;
};

/// A mixture of experts in which every expert runs, and is then weighted by
/// `ReduceSum(routing_weights * (selected == id))`.
struct DenseLayer {
  /// It picks `k` different experts for each token of the input.
  const Node* top_k = nullptr;
  int64_t k = 0;
  const Value* routing_weights = nullptr;
  /// By id.
  std::vector<Expert> experts;
  /// The sum of all the weighted experts, and of nothing else.
  const Value* result = nullptr;

  const Value* input() const { return experts.front().gate->input(0); }
};

/// Stages the value that replaces a layer's result. `number` counts the fused layers.
using StageLayer = std::function<const Value*(Edit& edit, size_t number)>;

/// How one surgeon fuses layers.
struct LayerFusion {
  /// What the experts' projections are. Layers of other experts are ignored.
  OpId projection;
  /// Proves the rest, and says how to stage the layer.
  std::function<Outcome(const DenseLayer&, StageLayer&)> plan;
  /// Whether a layer that is declined for that reason stays dense. If not, it is an error.
  std::function<bool(const Outcome::Reason&)> may_stay_dense;
  std::string hint = {};
};

/// Checks every layer of the main graph before it changes any.
void fuse_dense_layers(Rewriter& rewriter, const LayerFusion& fusion);

/// Declines a layer whose weights do not fit the fused operator.
template <class... Args>
Outcome mismatch(Format<Args...> format, const Args&... arguments) {
  return Outcome::declined("weight-layout", text<Args...>(format, arguments...));
}

/// Equal tensors, one for each expert, under a new first axis.
Tensor stacked(const std::vector<Tensor>& parts);

}  // namespace graft::surgeons
