#pragma once

#include <optional>

#include "surgeons/moe/expert_layer.h"

// The weights of a layer in the order of ONNX Runtime's kernels. All of it is recipes.
namespace graft::surgeons {

/// One matrix for each expert.
struct WeightStack {
  /// `[experts, rows, columns]`: floats, or one uint8 for each code.
  Tensor elements = Tensor::zeros(DType::float32, {0});
  /// 0 for floats.
  int64_t bits = 0;
  int64_t block_size = 0;
  /// `[experts, rows, blocks]`. Without zero points, the middle code stands for 0.
  std::optional<Tensor> scales = {};
  std::optional<Tensor> zero_points = {};
  /// `[experts, rows]`.
  std::optional<Tensor> bias = {};

  /// The same numbers in smaller blocks.
  void cut_blocks(int64_t size);
};

struct LayerWeights {
  /// The rows of gate and up in turn.
  WeightStack first;
  WeightStack second;
};

/// Floats, scales and biases get the type `dtype`. Declines as "weight-layout".
Outcome stack_weights(Analysis& analysis, const ExpertLayer& layer, DType dtype,
                      LayerWeights& weights);

}  // namespace graft::surgeons
