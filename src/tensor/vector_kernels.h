#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "graft/recipes.h"

namespace graft {

/// The layout of a float type that is narrower than float32. Codes are given without their sign.
struct SmallFloat {
  int bits;
  int fraction_bits;
  int bias;
  int largest;
  /// What a number beyond `largest` is narrowed to.
  int overflow;
  int nan;
  /// -1 if it has none.
  int infinity = -1;
  /// If not, that code is the one NaN.
  bool has_negative_zero = true;
};

inline constexpr SmallFloat kFloat16{16, 10, 15, 0x7bff, 0x7c00, 0x7e00, 0x7c00};

/// The codes that numbers are rounded to: those from `lowest` to `highest`, stored with `offset`
/// added.
struct CodeRange {
  int lowest;
  int highest;
  int offset;
};

/// For each block of numbers, the evenly spaced values that they may be rounded to. Code `c` stands
/// for `(c - zero) * step`.
struct Grids {
  const float* steps;
  /// 1 / step, or 0 where the step is 0.
  const float* inverses;
  const float* zeros;
  int highest_code;
};

/// Sums of squares: of the numbers, and of what rounding changed in them.
struct Squares {
  float numbers;
  float errors;
};

/// The innermost loops, for one instruction set. tensor/kernels.h says what each does, and takes
/// any count. Here a `count` must be a multiple of `kStep`.
struct VectorKernels {
  static constexpr size_t kStep = 64;

  const char* name;

  void (*from_float16)(const uint16_t* in, float* out, size_t count);
  void (*from_bfloat16)(const uint16_t* in, float* out, size_t count);
  void (*from_small_float)(const SmallFloat& format, const uint8_t* in, float* out, size_t count);
  void (*from_int8)(const int8_t* in, float* out, size_t count);
  void (*from_uint8)(const uint8_t* in, float* out, size_t count);
  void (*to_float16)(const float* in, uint16_t* out, size_t count);
  void (*to_bfloat16)(const float* in, uint16_t* out, size_t count);
  void (*to_small_float)(const SmallFloat& format, const float* in, uint8_t* out, size_t count);

  void (*binary32)(recipes::Binary, const float* a, const float* b, float* out, size_t count);
  void (*binary64)(recipes::Binary, const double* a, const double* b, double* out, size_t count);
  void (*unary32)(recipes::Unary, const float* in, float* out, size_t count);
  void (*unary64)(recipes::Unary, const double* in, double* out, size_t count);

  /// Joins the low `bits` of each pair of bytes into one byte, and splits them again.
  void (*join_pairs)(int bits, const uint16_t* in, uint8_t* out, size_t count);
  void (*split_pairs)(int bits, const uint8_t* in, uint16_t* out, size_t count);

  void (*reduce)(recipes::Reduction, const float* in, size_t run, size_t runs, float* out);
  void (*quantize)(const float* in, size_t run, size_t runs, const float* scales, CodeRange range,
                   uint8_t* out);

  void (*reaches)(const float* in, size_t run, size_t runs, float* below, float* above);
  Squares (*round_to_grids)(const float* in, size_t run, size_t runs, const Grids& grids,
                            float unit, uint8_t* out);
};

/// Those that this processor can run, the fastest first.
std::span<const VectorKernels* const> runnable_kernels();

}  // namespace graft
