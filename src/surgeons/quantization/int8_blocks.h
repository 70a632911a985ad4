#pragma once

#include "graft/tensor.h"

namespace graft::surgeons {

struct Int8Blocks {
  /// uint8, in the shape of the matrix.
  Tensor codes;
  /// One for each block, in the type of the matrix.
  Tensor scales;
  /// uint8, and all 128.
  Tensor zero_points;
};

/// Rounds a float matrix whose rows are whole blocks, symmetrically. NaN becomes zero.
Int8Blocks quantize_to_int8(const Tensor& matrix, int64_t block_size);

}  // namespace graft::surgeons
