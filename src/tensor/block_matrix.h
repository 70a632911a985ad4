#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tensor/row_rounder.h"

namespace graft {

/// A matrix as blocks of codes, laid out as `MatMulNBits` reads it.
struct BlockMatrix {
  BlockFormat format;
  int64_t columns;
  /// uint8 `[rows, blocks, bytes]`.
  Tensor codes;
  /// `[rows, blocks]`.
  Tensor scales;
  /// Packed uint8 `[rows, bytes]`, unless the format is symmetric.
  std::optional<Tensor> zero_points;
  /// The root mean square of what rounding changed, over that of the matrix. It costs nothing once
  /// the tensors have been read or written.
  std::function<double()> error;

  int64_t rows() const { return codes.shape()[0]; }
  uint64_t byte_size() const;

  /// These are recipes: uint8 `[rows, columns]`, uint8 `[rows, blocks]`, float32 `[rows, columns]`.
  Tensor unpacked_codes() const;
  Tensor unpacked_zero_points() const;
  Tensor numbers() const;
};

/// Another way to choose the grids. The name tells it from all others.
struct GridRule {
  std::string name;
  RowRounder::Refine refine;
};

/// Rounds each number of a float matrix to the nearest code, in one pass, when the result is read
/// or written. That throws an `Error` with the `name` if a number is not finite.
BlockMatrix round_to_blocks(const Tensor& matrix, BlockFormat format, DType scale_type,
                            const std::string& name, const GridRule& rule = {});

/// For a row that `RowRounder::take` refused.
[[noreturn]] void throw_not_finite(const std::string& name);

}  // namespace graft
