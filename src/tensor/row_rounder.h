#pragma once

#include <cmath>
#include <compare>
#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "tensor/kernels.h"

namespace graft {

/// How the rows of a matrix are cut into blocks of codes, each block with a scale.
struct BlockFormat {
  /// 4 or 8.
  int bits = 4;
  /// A multiple of 16. The last block of a row is filled up with zeros.
  int64_t block_size = 32;
  /// If so, the middle code stands for 0. If not, each block has a zero point.
  bool symmetric = false;

  int64_t blocks(int64_t columns) const { return (columns + block_size - 1) / block_size; }
  int64_t block_bytes() const { return block_size * bits / 8; }
  int64_t zero_point_bytes(int64_t columns) const {
    return symmetric ? 0 : (blocks(columns) * bits + 7) / 8;
  }
  int64_t row_bytes(int64_t columns, DType scale_type) const {
    return blocks(columns) * (block_bytes() + bit_width(scale_type) / 8) +
           zero_point_bytes(columns);
  }
  int highest_code() const { return (1 << bits) - 1; }
  int middle_code() const { return 1 << (bits - 1); }

  auto operator<=>(const BlockFormat&) const = default;
};

/// Rounds one row after another, into the layout of `MatMulNBits`.
///
/// A block's number of largest magnitude is kept exactly, since large weights matter most. With a
/// zero point, no other moves by more than half a step. Without one, a number near the opposite
/// end may move by a whole step.
class RowRounder {
 public:
  /// Where a row's results go. `zero_points` is not used in a symmetric format.
  struct Places {
    char* codes;
    char* scales;
    char* zero_points;
  };
  /// Sums of squares: of the numbers, and of what rounding changed in them.
  struct Loss {
    double numbers = 0;
    double errors = 0;

    void operator+=(const Loss& more) { *this = {numbers + more.numbers, errors + more.errors}; }
    /// The ratio of their roots.
    double relative() const { return numbers > 0 ? std::sqrt(errors / numbers) : 0; }
  };

  /// Code `zero` stands for 0, and each other for a multiple of `step`.
  struct Grid {
    float step;
    int zero;
  };
  /// Is given the index of a block's first number, its numbers and its usual grid.
  using Refine = std::function<Grid(size_t, std::span<const float>, Grid)>;

  RowRounder(BlockFormat format, int64_t columns, DType scale_type,
             const Kernels& kernels = Kernels());

  /// Takes a row of any float type, and chooses its grids. False if a number is not finite.
  bool take(DType dtype, const void* row, const Refine& refine = {});
  Grids grids() const;
  /// Gives each number of the row its nearest code.
  Loss round();
  /// One for each number, for a caller that rounds in a way of its own.
  std::span<uint8_t> codes() { return std::span(codes_).first(columns_); }
  void store(const Places& places);

 private:
  Grid usual_grid(size_t block) const;

  BlockFormat format_;
  size_t columns_;
  DType scale_type_;
  Kernels kernels_;
  std::vector<float> numbers_;
  std::vector<uint8_t> codes_;
  std::vector<float> below_, above_, steps_, inverses_, zeros_;
  /// The steps in `scale_type_`.
  std::vector<uint32_t> scales_;
  std::vector<uint8_t> zero_codes_;
  float largest_ = 0;
};

}  // namespace graft
