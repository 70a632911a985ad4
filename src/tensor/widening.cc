#include "tensor/widening.h"

#include <cmath>

#include "tensor/numbers.h"

namespace graft {
namespace {

bool is_signed(DType dtype) {
  return dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32 ||
         dtype == DType::int64;
}

}  // namespace

bool holds_every_value(DType wide, DType narrow) {
  if (!is_numeric(wide) || !is_numeric(narrow)) return false;
  if (narrow == wide || narrow == DType::boolean) return true;
  if (is_float(narrow)) return is_float(wide) && bit_width(wide) > bit_width(narrow);
  if (is_float(wide)) return std::ldexp(epsilon_of(wide), bit_width(narrow)) <= 2;
  return bit_width(wide) > bit_width(narrow) && (is_signed(wide) || !is_signed(narrow));
}

}  // namespace graft
