#pragma once

#include <optional>
#include <vector>

#include "analysis/analysis.h"
#include "graft/outcome.h"

namespace graft {

namespace nbits {
inline constexpr OpId kOp = ms("MatMulNBits");
enum Slot : uint8_t { kInput, kCodes, kScales, kZeroPoints, kGroupIndex, kBias };

/// Whether the kernels take it: a power of two, and at least 16.
bool is_block_size(int64_t size);

}  // namespace nbits

/// A block-quantised matrix, with a row for each output column however the file shapes it.
struct NBitsWeight {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t bits = 0;
  int64_t block_size = 0;
  /// uint8 `[rows, blocks, bytes]`.
  Tensor codes = Tensor::zeros(DType::uint8, {0});
  /// `[rows, blocks]`.
  Tensor scales = codes;
  /// Packed uint8 `[rows, bytes]`, or floats `[rows, blocks]`.
  std::optional<Tensor> zero_points = {};

  int64_t blocks() const { return (depth + block_size - 1) / block_size; }
  std::vector<double> dequantized_row(int64_t row) const;
};

/// Fills in the tensors of a weight whose sizes are set. `zero_points` may be null.
/// Declines as "not-constant", or as "weight-layout" if sizes and tensors disagree.
Outcome read_nbits_tensors(Analysis& analysis, const Value* codes, const Value* scales,
                           const Value* zero_points, NBitsWeight& weight);

/// The same for all of the weight of a `MatMulNBits`.
Outcome read_nbits_weight(Analysis& analysis, const Node& node, NBitsWeight& weight);

}  // namespace graft
