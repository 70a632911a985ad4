#pragma once

#include <cstdint>
#include <string_view>

namespace graft {

/// What a provider's kernels take of block-quantised weights.
struct QuantizedKernels {
  std::string_view provider;
  /// It has GatherBlockQuantized.
  bool looks_up = false;
  /// It has QMoE.
  bool has_experts = false;
  bool zero_points = true;
  bool expert_zero_points = true;
  /// A row may end in a block that is not full.
  bool partial_blocks = false;
  /// It has kernels for all block sizes and for both 4 and 8 bits.
  bool any_format = true;
  /// It takes DequantizeLinear and MatMul in place of MatMulNBits.
  bool wants_standard = false;
  /// The fastest one. 4 rounds the activations to 8 bits.
  int64_t accuracy_level = 0;
};

/// By the provider's short name. Those of the CPU if none is named.
const QuantizedKernels& quantized_kernels_of(std::string_view provider);

}  // namespace graft
