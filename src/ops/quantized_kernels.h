#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace graft {

/// What a provider's kernels take of block-quantised weights.
struct QuantizedKernels {
  std::string provider;
  /// It has GatherBlockQuantized.
  bool looks_up = false;
  /// It has MoE and QMoE.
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

/// From the provider's table, by its short name. Those of the CPU if none is named.
QuantizedKernels quantized_kernels_of(std::string_view provider);

/// Whether the provider's MoE takes experts whose two layers read rows of these `widths`.
bool takes_float_experts(std::string_view provider, std::span<const int64_t> widths);

/// The largest blocks, of those that divide `block_size`, in which the provider's QMoE takes such
/// experts. 0 if there are none.
int64_t expert_block_size(std::string_view provider, int64_t bits, int64_t block_size,
                          std::span<const int64_t> widths, bool has_zero_points);

}  // namespace graft
