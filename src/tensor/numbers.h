#pragma once

#include <cstdint>
#include <string_view>

#include "graft/dtype.h"

namespace graft {

/// Whether `Tensor::reals` and `Tensor::ints` can read this type.
bool is_numeric(DType dtype);

/// `number` as the nearest value of a float type; unchanged for other types.
double round_to(DType dtype, double number);

/// The largest finite value of a float type.
double largest_finite(DType dtype);

/// The gap between 1 and the next value of a float type.
double epsilon_of(DType dtype);

/// IEEE bit patterns of the 16-bit float types, rounded to nearest even.
uint16_t encode_half(DType dtype, double number);
double decode_half(DType dtype, uint16_t bits);

/// The code at `index` of bytes that are filled from their low bits.
int code_at(std::string_view bytes, int64_t index, int64_t bits);

}  // namespace graft
