#pragma once

#include "graft/dtype.h"

namespace graft {

/// Unlike `is_float`, these count the types of 8 bits and less, if they can be cast.
bool is_any_float(DType dtype);
bool is_any_integer(DType dtype);

/// Of the integer types, including those of less than a byte.
bool is_signed_integer(DType dtype);

}  // namespace graft
