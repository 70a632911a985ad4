#include "ops/quantized_kernels.h"

#include <algorithm>

namespace graft {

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

}  // namespace graft
