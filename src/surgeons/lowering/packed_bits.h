#pragma once

#include <cstdint>

#include "graft/tensor.h"

// Recipes for the small integers of quantized weights.
namespace graft::lowering {

/// A uint4 or uint8 tensor whose elements are all `code`.
Tensor filled_with(DType dtype, Ints shape, uint8_t code);

/// Bytes that hold `rows` rows, each padded to a whole byte, as a uint4 matrix.
Tensor nibble_matrix(const Tensor& bytes, int64_t rows, int64_t columns);

}  // namespace graft::lowering
