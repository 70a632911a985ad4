#include "tensor/numbers.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace graft {
namespace {

struct FloatFormat {
  int fraction_bits;
  int bias;
};

FloatFormat format_of(DType dtype) {
  if (dtype == DType::float16) return {10, 15};
  if (dtype == DType::bfloat16) return {7, 127};
  return dtype == DType::float32 ? FloatFormat{23, 127} : FloatFormat{52, 1023};
}

constexpr unsigned kSignBit = 0x8000;

}  // namespace

bool is_numeric(DType dtype) {
  return is_float(dtype) || is_integer(dtype) || dtype == DType::boolean;
}

double epsilon_of(DType dtype) { return std::ldexp(1.0, -format_of(dtype).fraction_bits); }

double largest_finite(DType dtype) {
  return std::ldexp(2 - epsilon_of(dtype), format_of(dtype).bias);
}

double round_to(DType dtype, double number) {
  if (dtype == DType::float32) return static_cast<float>(number);
  const bool half = dtype == DType::float16 || dtype == DType::bfloat16;
  return half ? decode_half(dtype, encode_half(dtype, number)) : number;
}

uint16_t encode_half(DType dtype, double number) {
  const auto [fraction_bits, bias] = format_of(dtype);
  const int infinity = (2 * bias + 1) << fraction_bits;
  int bits = infinity;
  if (std::isnan(number)) {
    bits |= 1 << (fraction_bits - 1);
  } else if (std::isfinite(number)) {
    const int exponent = std::max(std::ilogb(number), 1 - bias);
    const double significand =
        std::nearbyint(std::ldexp(std::abs(number), fraction_bits - exponent));
    // A significand that rounded up to 2 carries into the exponent by itself.
    bits = std::min(infinity,
                    ((exponent + bias - 1) << fraction_bits) + static_cast<int>(significand));
  }
  return static_cast<uint16_t>(static_cast<unsigned>(bits) | (std::signbit(number) ? kSignBit : 0));
}

double decode_half(DType dtype, uint16_t bits) {
  const auto [fraction_bits, bias] = format_of(dtype);
  const int exponent = static_cast<int>(bits & ~kSignBit) >> fraction_bits;
  const int fraction = bits & ((1 << fraction_bits) - 1);
  double magnitude = 0;
  if (exponent == 2 * bias + 1) {
    magnitude = fraction ? std::numeric_limits<double>::quiet_NaN() : HUGE_VAL;
  } else {
    const int significand = exponent ? fraction + (1 << fraction_bits) : fraction;
    magnitude = std::ldexp(significand, std::max(exponent, 1) - bias - fraction_bits);
  }
  return bits & kSignBit ? -magnitude : magnitude;
}

int code_at(std::string_view bytes, int64_t index, int64_t bits) {
  const auto byte = static_cast<uint8_t>(bytes[static_cast<size_t>(index * bits / 8)]);
  return (byte >> (index * bits % 8)) & ((1 << bits) - 1);
}

}  // namespace graft
