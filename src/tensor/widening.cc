#include "tensor/widening.h"

#include <cmath>

#include "tensor/cast_kernel.h"
#include "tensor/numbers.h"

namespace graft {

bool holds_every_value(DType wide, DType narrow) {
  if (!is_numeric(wide) || !is_numeric(narrow)) return false;
  if (narrow == wide || narrow == DType::boolean) return true;
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  if (is_float(wide)) return std::ldexp(epsilon_of(wide), bit_width(narrow)) <= 2;
  return bit_width(wide) > bit_width(narrow) &&
         (is_signed_integer(wide) || !is_signed_integer(narrow));
}

}  // namespace graft
