#include "ops/quantized_kernels.h"

#include <algorithm>

namespace graft {
namespace {

bool divides_all(int64_t unit, std::span<const int64_t> widths) {
  return std::ranges::all_of(widths, [&](int64_t width) { return width % unit == 0; });
}

}  // namespace

// docs/quantization.md says which rows were run, and which only read.
const QuantizedKernels& quantized_kernels_of(std::string_view provider) {
  static constexpr QuantizedKernels kRows[] = {
      {.provider = "cpu",
       .looks_up = true,
       .has_experts = true,
       .partial_blocks = true,
       .accuracy_level = 4},
      {.provider = "cuda", .looks_up = true, .has_experts = true, .partial_blocks = true},
      {.provider = "webgpu",
       .looks_up = true,
       .has_experts = true,
       .expert_zero_points = false,
       .accuracy_level = 4},
      {.provider = "qnn", .zero_points = false, .any_format = false},
      {.provider = "trt-rtx", .zero_points = false, .any_format = false, .wants_standard = true},
      {.provider = "qnn-htp", .wants_standard = true},
  };
  static constexpr QuantizedKernels kOthers;
  const auto* found =
      std::ranges::find(kRows, provider.empty() ? "cpu" : provider, &QuantizedKernels::provider);
  return found == std::end(kRows) ? kOthers : *found;
}

// The GPU kernels load several numbers at a time.
bool takes_float_experts(std::string_view provider, std::span<const int64_t> widths) {
  return quantized_kernels_of(provider).has_experts &&
         (provider.empty() || provider == "cpu" || divides_all(16, widths));
}

int64_t expert_block_size(std::string_view provider, int64_t bits, int64_t block_size,
                          std::span<const int64_t> widths, bool has_zero_points) {
  const QuantizedKernels& kernels = quantized_kernels_of(provider);
  const bool for_cuda = provider == "cuda";
  if (!kernels.has_experts || (has_zero_points && !kernels.expert_zero_points) ||
      (for_cuda && !divides_all(64, widths)))
    return 0;
  // WebGPU's kernel for larger blocks of 8 bits is wrong when there are several tokens.
  const int64_t largest = provider == "webgpu" && bits == 8 ? 16 : 256;
  // ONNX Runtime 1.26 takes one scale for a row to mean another layout.
  for (int64_t size = largest; size >= (for_cuda && has_zero_points ? 32 : 16); size /= 2)
    if (block_size % size == 0 && divides_all(size, widths) && size < std::ranges::min(widths))
      return size;
  return 0;
}

}  // namespace graft
