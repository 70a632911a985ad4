#pragma once

#include <optional>

#include "graft/match.h"

namespace graft::surgeons {

namespace nbits {
inline constexpr OpId kOp = ms("MatMulNBits");
enum Slot : uint8_t { kInput, kCodes, kScales, kZeroPoints, kGroupIndex, kBias };
inline constexpr int64_t kSmallestBlock = 16;

/// A power of two, and not too small.
bool is_block_size(int64_t size);
}  // namespace nbits

/// The constant weight of a `MatMulNBits`, with a row for each output column however the file
/// shapes it.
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
};

/// Declines as "not-constant", or as "weight-layout" if attributes and tensors disagree.
Outcome read_nbits_weight(Match& m, const Node& node, NBitsWeight& weight);

}  // namespace graft::surgeons
