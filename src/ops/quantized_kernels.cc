#include "ops/quantized_kernels.h"

#include <algorithm>

#include "ops/runtime_ops.h"

namespace graft {
namespace {

bool divides_all(int64_t unit, std::span<const int64_t> widths) {
  return std::ranges::all_of(widths, [&](int64_t width) { return width % unit == 0; });
}

}  // namespace

QuantizedKernels quantized_kernels_of(std::string_view provider) {
  if (provider.empty()) provider = "cpu";
  // Of other providers, only the least is expected.
  if (!has_kernel_table(provider)) return {};
  const OpId nbits = ms("MatMulNBits");
  // TensorRT compiles DequantizeLinear into its products, and has only a plugin for MatMulNBits.
  const bool standard = provider == "trt-rtx" || !provider_runs(provider, nbits);
  const auto takes = [&](std::string_view form) {
    return provider_takes(provider, standard ? "DequantizeLinear" : nbits, {form});
  };
  return {.provider = std::string(provider),
          .looks_up = provider_runs(provider, ms("GatherBlockQuantized")),
          .has_experts = provider_runs(provider, moe::kOp) && provider_runs(provider, qmoe::kOp),
          .zero_points = takes("zero_points"),
          .expert_zero_points = provider_takes(provider, qmoe::kOp, {"zero_points"}),
          .partial_blocks = !standard && takes("partial_block"),
          .any_format = takes("8_bits"),
          .wants_standard = standard,
          .accuracy_level = provider == "cpu" || provider == "webgpu" ? 4 : 0};
}

// The GPU kernels load several numbers at a time.
bool takes_float_experts(std::string_view provider, std::span<const int64_t> widths) {
  return quantized_kernels_of(provider).has_experts &&
         (provider.empty() || provider == "cpu" || divides_all(16, widths));
}

int64_t expert_block_size(std::string_view provider, int64_t bits, int64_t block_size,
                          std::span<const int64_t> widths, bool has_zero_points) {
  if (!quantized_kernels_of(provider).has_experts ||
      (provider == "cuda" && !divides_all(64, widths)))
    return 0;
  const auto takes = [&](int64_t size) {
    std::vector<std::string_view> forms;
    if (bits == 8) forms.emplace_back("8_bits");
    if (size == 16) forms.emplace_back("small_blocks");
    if (has_zero_points) forms.emplace_back("zero_points");
    return provider_takes(provider, qmoe::kOp, forms);
  };
  // ONNX Runtime 1.26 takes one scale for a row to mean another layout.
  for (int64_t size = 256; size >= 16; size /= 2)
    if (block_size % size == 0 && divides_all(size, widths) && size < std::ranges::min(widths) &&
        takes(size))
      return size;
  return 0;
}

}  // namespace graft
