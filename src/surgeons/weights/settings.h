#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graft/surgeon.h"
#include "ops/quantized_kernels.h"

namespace graft::weights {

/// The options of `QuantizeWeights`, with what the provider calls for where they are not set.
struct Settings {
  explicit Settings(const Rewriter& rewriter);

  /// For a copy of the model that is to run fast here, whatever the target is.
  Settings for_the_cpu() const;

  QuantizedKernels kernels;
  std::string provider;
  int bits;
  /// Unset if graft is to choose.
  std::optional<int64_t> block_size;
  bool symmetric;
  bool mixed;
  bool embeddings;
  /// DequantizeLinear and MatMul, in place of MatMulNBits.
  bool standard;
  int64_t accuracy_level;
  /// Only on request, as older runtimes refuse a QMoE that has an accuracy level.
  bool rounds_expert_activations;
  /// Products of integers where a weight suits them. `quantize` settles it, from the option.
  bool dynamic = false;
  std::vector<std::string> exclude;
  std::vector<std::pair<std::string, int>> bits_for;

  bool calibrates;
  std::string calibration_data;
  int64_t calibration_tokens;
  std::optional<uint64_t> max_size;
};

std::vector<OptionSpec> option_specs();

}  // namespace graft::weights
