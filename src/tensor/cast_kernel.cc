// A cast widens its input without loss, and then narrows that. So it rounds once, and needs a
// loop for each type, not for each pair.
#include "tensor/cast_kernel.h"

#include <bit>
#include <cmath>
#include <limits>
#include <optional>

#include "tensor/batches.h"
#include "tensor/kernels.h"

namespace graft {
namespace {

using recipes::CastOptions;

std::optional<SmallFloat> small_float(DType dtype, bool saturate = false) {
  SmallFloat format{};
  switch (dtype) {
    case DType::float8e4m3fn:
      format = {8, 3, 7, 0x7e, 0x7f, 0x7f};
      break;
    case DType::float8e4m3fnuz:
      format = {8, 3, 8, 0x7f, 0x80, 0x80, -1, false};
      break;
    case DType::float8e5m2:
      format = {8, 2, 15, 0x7b, 0x7c, 0x7e, 0x7c};
      break;
    case DType::float8e5m2fnuz:
      format = {8, 2, 16, 0x7f, 0x80, 0x80, -1, false};
      break;
    case DType::float4e2m1:
      return SmallFloat{4, 1, 1, 7, 7, 7};
    default:
      return std::nullopt;
  }
  if (saturate) format.overflow = format.largest;
  return format;
}

// Calls `visit` with a value of the C++ type that holds one element, once it is unpacked.
template <class Visit>
void with_integer_type(DType dtype, Visit visit) {
  const bool is_signed = is_signed_integer(dtype);
  const int bits = bit_width(dtype);
  if (bits <= 8) return is_signed ? visit(int8_t{}) : visit(uint8_t{});
  if (bits == 16) return is_signed ? visit(int16_t{}) : visit(uint16_t{});
  if (bits == 32) return is_signed ? visit(int32_t{}) : visit(uint32_t{});
  return is_signed ? visit(int64_t{}) : visit(uint64_t{});
}

template <class From, class To, class Convert>
void convert_each(const void* in, To* out, size_t count, Convert convert) {
  for (size_t i = 0; i < count; ++i)
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number, and keeps its sign.
    out[i] = static_cast<To>(convert(static_cast<const From*>(in)[i]));
}

// Replaces the low `dropped` bits by one above them that says whether any was set. Rounding this
// to at least two bits fewer gives what rounding the original would.
uint64_t rounded_to_odd(uint64_t bits, int dropped) {
  const uint64_t low = (uint64_t{1} << dropped) - 1;
  return (bits | ((bits & low) + low)) & ~low;
}

// With 13 digits: two more than float16 has, and few enough to be exact among float32's
// subnormals wherever bfloat16 has any.
float for_narrowing(double number) {
  constexpr int kDropped = std::numeric_limits<double>::digits - 13;
  return static_cast<float>(
      std::bit_cast<double>(rounded_to_odd(std::bit_cast<uint64_t>(number), kDropped)));
}

double for_narrowing(uint64_t bits, bool is_signed) {
  const bool negative = is_signed && static_cast<int64_t>(bits) < 0;
  const uint64_t size = negative ? 0 - bits : bits;
  const auto number = static_cast<double>(size >> 53 ? rounded_to_odd(size, 11) : size);
  return negative ? -number : number;
}

template <class Integer>
Integer truncated(double number) {
  using Limits = std::numeric_limits<Integer>;
  if (number >= static_cast<double>(Limits::max())) return Limits::max();
  if (number <= static_cast<double>(Limits::min())) return Limits::min();
  return std::isnan(number) ? 0 : static_cast<Integer>(number);
}

constexpr int kExponentBias = 127, kExponentNan = 255;

float from_exponent(uint8_t code) {
  if (code == kExponentNan) return std::numeric_limits<float>::quiet_NaN();
  return code == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{code} << 23);
}

int to_exponent(float number, CastOptions options) {
  const float size = std::abs(number);
  if (std::isnan(size)) return kExponentNan;
  if (size < 0x1p-127F) return options.saturate ? 0 : kExponentNan;
  if (size > 0x1p127F) return options.saturate ? kExponentNan - 1 : kExponentNan;
  int exponent = 0;
  const float fraction = std::frexp(size, &exponent);
  const bool up = (options.round_mode == CastOptions::Rounding::up && fraction > 0.5F) ||
                  (options.round_mode == CastOptions::Rounding::nearest && fraction >= 0.75F);
  return exponent - 1 + kExponentBias + (up ? 1 : 0);
}

// Casts one batch, whose elements take at least a byte each.
class BatchCast {
 public:
  BatchCast(const VectorKernels& loops, DType from, DType to, CastOptions options, size_t count)
      : loops_(loops), from_(from), to_(to), options_(options), count_(count) {}

  void run(const void* in, void* out) {
    if (!is_any_float(from_) && !is_any_float(to_)) {
      store_integers(integers(in), out);
    } else if (!is_any_float(to_)) {
      store_truncated(doubles(in, doubles_.as<double>()), out);
    } else if (to_ == DType::float64) {
      doubles(in, static_cast<double*>(out));
    } else if (to_ == DType::float32) {
      floats(in, static_cast<float*>(out));
    } else {
      store_narrowed(floats(in, floats_.as<float>()), out);
    }
  }

 private:
  bool fits_float32() const { return bit_width(from_) <= 8 || is_any_float(from_); }

  const uint64_t* integers(const void* in) {
    auto* out = integers_.as<uint64_t>();
    with_integer_type(from_, [&]<class Stored>(Stored) {
      convert_each<Stored>(in, out, count_, std::identity());
    });
    return out;
  }

  // This and the next give `in` if it has the type already, and otherwise fill `out`.
  const double* doubles(const void* in, double* out) {
    if (from_ == DType::float64) return static_cast<const double*>(in);
    if (fits_float32()) {
      convert_each<float>(floats(in, floats_.as<float>()), out, count_, std::identity());
    } else if (to_ == DType::float64) {
      with_integer_type(from_, [&]<class Stored>(Stored) {
        convert_each<Stored>(in, out, count_, std::identity());
      });
    } else {
      convert_each<uint64_t>(integers(in), out, count_,
                             [is_signed = is_signed_integer(from_)](uint64_t bits) {
                               return for_narrowing(bits, is_signed);
                             });
    }
    return out;
  }

  const float* floats(const void* in, float* out) {
    if (from_ == DType::float32) return static_cast<const float*>(in);
    if (from_ == DType::float16) {
      loops_.from_float16(static_cast<const uint16_t*>(in), out, count_);
    } else if (from_ == DType::bfloat16) {
      loops_.from_bfloat16(static_cast<const uint16_t*>(in), out, count_);
    } else if (from_ == DType::float8e8m0) {
      convert_each<uint8_t>(in, out, count_, from_exponent);
    } else if (const auto format = small_float(from_)) {
      loops_.from_small_float(*format, static_cast<const uint8_t*>(in), out, count_);
    } else if (bit_width(from_) <= 8 && is_signed_integer(from_)) {
      loops_.from_int8(static_cast<const int8_t*>(in), out, count_);
    } else if (bit_width(from_) <= 8) {
      loops_.from_uint8(static_cast<const uint8_t*>(in), out, count_);
    } else if (to_ == DType::float32) {
      convert_each<double>(doubles(in, doubles_.as<double>()), out, count_, std::identity());
    } else {
      convert_each<double>(doubles(in, doubles_.as<double>()), out, count_,
                           [](double number) { return for_narrowing(number); });
    }
    return out;
  }

  void store_narrowed(const float* numbers, void* out) const {
    if (to_ == DType::float16) {
      loops_.to_float16(numbers, static_cast<uint16_t*>(out), count_);
    } else if (to_ == DType::bfloat16) {
      loops_.to_bfloat16(numbers, static_cast<uint16_t*>(out), count_);
    } else if (const auto format = small_float(to_, options_.saturate)) {
      loops_.to_small_float(*format, numbers, static_cast<uint8_t*>(out), count_);
    } else {
      convert_each<float>(numbers, static_cast<uint8_t*>(out), count_,
                          [&](float number) { return to_exponent(number, options_); });
    }
  }

  template <class Number>
  void store_truth(const Number* numbers, void* out) const {
    convert_each<Number>(numbers, static_cast<uint8_t*>(out), count_,
                         [](Number number) { return number != 0; });
  }

  void store_integers(const uint64_t* numbers, void* out) const {
    if (to_ == DType::boolean) return store_truth(numbers, out);
    with_integer_type(to_, [&]<class Stored>(Stored) {
      convert_each<uint64_t>(numbers, static_cast<Stored*>(out), count_, std::identity());
    });
  }

  void store_truncated(const double* numbers, void* out) const {
    if (to_ == DType::boolean) return store_truth(numbers, out);
    with_integer_type(to_, [&]<class Stored>(Stored) {
      convert_each<double>(numbers, static_cast<Stored*>(out), count_, truncated<Stored>);
    });
  }

  const VectorKernels& loops_;
  DType from_;
  DType to_;
  CastOptions options_;
  size_t count_;
  Batch integers_, floats_, doubles_;
};

void extend_signs(uint8_t* codes, size_t count, int bits) {
  const int sign = 1 << (bits - 1);
  for (size_t i = 0; i < count; ++i) codes[i] = static_cast<uint8_t>((codes[i] ^ sign) - sign);
}

}  // namespace

bool is_any_float(DType dtype) {
  return is_float(dtype) || dtype == DType::float8e8m0 || small_float(dtype);
}

bool is_any_integer(DType dtype) {
  return is_integer(dtype) || dtype == DType::uint4 || dtype == DType::uint2 ||
         is_signed_integer(dtype);
}

bool is_signed_integer(DType dtype) {
  return dtype == DType::int2 || dtype == DType::int4 || dtype == DType::int8 ||
         dtype == DType::int16 || dtype == DType::int32 || dtype == DType::int64;
}

void Kernels::cast(DType from, const void* in, DType to, void* out, size_t count,
                   CastOptions options) const {
  const int from_bits = bit_width(from), to_bits = bit_width(to);
  const auto loop = [&](const auto& inputs, void* result, size_t size) {
    const void* source = inputs[0];
    if (from == to && from_bits > 8) {
      std::memcpy(result, source, size * static_cast<size_t>(from_bits) / 8);
      return;
    }
    Batch unpacked, codes;
    if (from_bits < 8) {
      unpack(from_bits, static_cast<const uint8_t*>(source), unpacked.as<uint8_t>(), size);
      if (is_signed_integer(from)) extend_signs(unpacked.as<uint8_t>(), size, from_bits);
      source = &unpacked;
    }
    BatchCast(loops_, from, to, options, size).run(source, to_bits < 8 ? &codes : result);
    if (to_bits < 8) pack(to_bits, codes.as<uint8_t>(), static_cast<uint8_t*>(result), size);
  };
  in_batches<1>({{{in, from_bits}}}, out, to_bits, count, VectorKernels::kStep, loop);
}

}  // namespace graft
