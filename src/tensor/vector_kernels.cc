// Highway compiles this file once for each instruction set. All of them give the same bits: no
// operation is approximate or fused, sums have a fixed order, and each NaN is chosen here.
#include "tensor/vector_kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <vector>

// clang-format off
#include <hwy/detect_compiler_arch.h>
// Each further target would cost seconds of every build. The last is the portable one.
#if HWY_ARCH_X86_64
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_SCALAR))
#elif HWY_ARCH_ARM_A64
#define HWY_DISABLED_TARGETS (~(GRAFT_NEON | HWY_BASELINE_SCALAR))
#else
#define HWY_DISABLED_TARGETS (~HWY_BASELINE_SCALAR)
#endif
#if __has_include(<hwy/timer.h>)
#define GRAFT_NEON HWY_NEON_WITHOUT_AES
#else
#define GRAFT_NEON HWY_NEON
#endif
#define HWY_COMPILE_ALL_ATTAINABLE
#define HWY_IS_DEBUG_BUILD 0
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tensor/vector_kernels.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace graft::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using recipes::Binary;
using recipes::Reduction;
using recipes::Unary;

// Highway's own conversions of float16 are exact only where the processor does them.
#define GRAFT_NATIVE_FLOAT16 (HWY_TARGET != HWY_SCALAR && HWY_TARGET != HWY_EMU128)

using FloatTag = hn::ScalableTag<float>;
constexpr FloatTag kFloats;
constexpr hn::RebindToSigned<FloatTag> kInts;
using Floats = hn::Vec<FloatTag>;
using Words = hn::Vec<hn::RebindToSigned<FloatTag>>;
constexpr size_t kLanes = hn::MaxLanes(kFloats);

constexpr int32_t kMagnitude = 0x7fffffff, kInfinity = 0x7f800000, kQuietNan = 0x7fc00000;
constexpr int kFractionBits = 23, kBias = 127;

HWY_INLINE Words all(int32_t word) { return hn::Set(kInts, word); }
HWY_INLINE Words bits_of(Floats numbers) { return hn::BitCast(kInts, numbers); }
HWY_INLINE Floats floats_of(Words bits) { return hn::BitCast(kFloats, bits); }
HWY_INLINE Words power_of_two(int exponent) { return all((exponent + kBias) << kFractionBits); }

template <class Code>
HWY_INLINE Words load_codes(const Code* in) {
  return hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<Code, FloatTag>(), in));
}

template <class Code>
HWY_INLINE void store_codes(Words codes, Code* out) {
  const hn::Rebind<Code, FloatTag> tag;
  hn::StoreU(hn::DemoteTo(tag, codes), tag, out);
}

HWY_INLINE Floats without_payload(Floats numbers) {
  const Floats nan = hn::CopySignToAbs(floats_of(all(kQuietNan)), numbers);
  return hn::IfThenElse(hn::IsNaN(numbers), nan, numbers);
}

template <class Code>
HWY_INLINE void decode(const SmallFloat format, const Code* in, float* out, size_t count) {
  const int sign_bit = 1 << (format.bits - 1);
  const Floats least = floats_of(power_of_two(1 - format.bias - format.fraction_bits));
  const Words lone_nan = all(format.has_negative_zero ? -1 : sign_bit);
  for (size_t i = 0; i < count; i += kLanes) {
    const Words code = load_codes(in + i);
    const Words size = hn::And(code, all(sign_bit - 1));
    const Words normal = hn::Add(hn::ShiftLeftSame(size, kFractionBits - format.fraction_bits),
                                 power_of_two(-format.bias));
    const Words subnormal = bits_of(hn::Mul(hn::ConvertTo(kFloats, size), least));
    Words bits = hn::IfThenElse(hn::Lt(size, all(1 << format.fraction_bits)), subnormal, normal);
    bits = hn::IfThenElse(hn::Or(hn::Gt(size, all(format.largest)), hn::Eq(code, lone_nan)),
                          all(kQuietNan), bits);
    bits = hn::IfThenElse(hn::Eq(size, all(format.infinity)), all(kInfinity), bits);
    const Words sign = hn::IfThenElseZero(hn::Gt(code, size), all(~kMagnitude));
    hn::StoreU(floats_of(hn::Or(bits, sign)), kFloats, out + i);
  }
}

// Drops the low `shift` bits, to nearest and ties to even. A carry raises the exponent by itself.
HWY_INLINE Words rounded_off(Words size, int shift) {
  const Words odd = hn::And(hn::ShiftRightSame(size, shift), all(1));
  return hn::ShiftRightSame(hn::Add(hn::Add(size, odd), all((1 << (shift - 1)) - 1)), shift);
}

template <class Code>
HWY_INLINE void encode(const SmallFloat format, const float* in, Code* out, size_t count) {
  const int shift = kFractionBits - format.fraction_bits;
  // Floats of this size are as far apart as the format's subnormals, so adding it rounds to them.
  const Words anchor = power_of_two(1 - format.bias + shift);
  const Words least_signed = all(format.has_negative_zero ? -1 : 0);
  for (size_t i = 0; i < count; i += kLanes) {
    const Words bits = bits_of(hn::LoadU(kFloats, in + i));
    const Words size = hn::And(bits, all(kMagnitude));
    const Words normal = rounded_off(hn::Sub(size, power_of_two(-format.bias)), shift);
    const Words subnormal = hn::Sub(bits_of(hn::Add(floats_of(size), floats_of(anchor))), anchor);
    Words code = hn::IfThenElse(hn::Lt(size, power_of_two(1 - format.bias)), subnormal, normal);
    code = hn::IfThenElse(hn::Gt(code, all(format.largest)), all(format.overflow), code);
    code = hn::IfThenElse(hn::Gt(size, all(kInfinity)), all(format.nan), code);
    const auto negative = hn::And(hn::Lt(bits, all(0)), hn::Gt(code, least_signed));
    store_codes(hn::Or(code, hn::IfThenElseZero(negative, all(1 << (format.bits - 1)))), out + i);
  }
}

void from_float16(const uint16_t* in, float* out, size_t count) {
#if GRAFT_NATIVE_FLOAT16
  const hn::Rebind<uint16_t, FloatTag> codes;
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats numbers = hn::PromoteTo(kFloats, hn::BitCast(halves, hn::LoadU(codes, in + i)));
    hn::StoreU(without_payload(numbers), kFloats, out + i);
  }
#else
  decode(kFloat16, in, out, count);
#endif
}

void to_float16(const float* in, uint16_t* out, size_t count) {
#if GRAFT_NATIVE_FLOAT16
  const hn::Rebind<uint16_t, FloatTag> codes;
  const hn::Rebind<hwy::float16_t, FloatTag> halves;
  for (size_t i = 0; i < count; i += kLanes) {
    const Floats numbers = without_payload(hn::LoadU(kFloats, in + i));
    hn::StoreU(hn::BitCast(codes, hn::DemoteTo(halves, numbers)), codes, out + i);
  }
#else
  encode(kFloat16, in, out, count);
#endif
}

void from_bfloat16(const uint16_t* in, float* out, size_t count) {
  for (size_t i = 0; i < count; i += kLanes)
    hn::StoreU(without_payload(floats_of(hn::ShiftLeft<16>(load_codes(in + i)))), kFloats, out + i);
}

// Older versions of Highway truncate.
void to_bfloat16(const float* in, uint16_t* out, size_t count) {
  for (size_t i = 0; i < count; i += kLanes) {
    const Words bits = bits_of(without_payload(hn::LoadU(kFloats, in + i)));
    store_codes(hn::And(rounded_off(bits, 16), all(0xffff)), out + i);
  }
}

void from_small_float(const SmallFloat& format, const uint8_t* in, float* out, size_t count) {
  decode(format, in, out, count);
}

void to_small_float(const SmallFloat& format, const float* in, uint8_t* out, size_t count) {
  encode(format, in, out, count);
}

template <class Integer>
void from_integers(const Integer* in, float* out, size_t count) {
  for (size_t i = 0; i < count; i += kLanes)
    hn::StoreU(hn::ConvertTo(kFloats, load_codes(in + i)), kFloats, out + i);
}

// Processors differ in the sign and the payload of the NaN that an operation makes.
template <class Tag>
HWY_INLINE hn::Vec<Tag> with_one_nan(Tag tag, hn::Vec<Tag> numbers) {
  const auto nan = hn::Set(tag, std::numeric_limits<hn::TFromD<Tag>>::quiet_NaN());
  return hn::IfThenElse(hn::IsNaN(numbers), nan, numbers);
}

template <Binary kOperation, class Vector>
HWY_INLINE Vector combined(Vector a, Vector b) {
  if constexpr (kOperation == Binary::add) {
    return hn::Add(a, b);
  } else if constexpr (kOperation == Binary::subtract) {
    return hn::Sub(a, b);
  } else if constexpr (kOperation == Binary::multiply) {
    return hn::Mul(a, b);
  } else if constexpr (kOperation == Binary::divide) {
    return hn::Div(a, b);
  } else if constexpr (kOperation == Binary::minimum) {
    // Where neither is less, joining their bits gives -0 for two zeros, and NaN for a NaN.
    return hn::IfThenElse(hn::Lt(a, b), a, hn::IfThenElse(hn::Lt(b, a), b, hn::Or(a, b)));
  } else {
    return hn::Neg(combined<Binary::minimum>(hn::Neg(a), hn::Neg(b)));
  }
}

template <Binary kOperation, class Real>
void binary_loop(const Real* a, const Real* b, Real* out, size_t count) {
  const hn::ScalableTag<Real> tag;
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    const auto result = combined<kOperation>(hn::LoadU(tag, a + i), hn::LoadU(tag, b + i));
    hn::StoreU(with_one_nan(tag, result), tag, out + i);
  }
}

template <class Real>
void binary(Binary operation, const Real* a, const Real* b, Real* out, size_t count) {
  constexpr std::array kLoops = {
      binary_loop<Binary::add, Real>,      binary_loop<Binary::subtract, Real>,
      binary_loop<Binary::multiply, Real>, binary_loop<Binary::divide, Real>,
      binary_loop<Binary::minimum, Real>,  binary_loop<Binary::maximum, Real>};
  kLoops[static_cast<size_t>(operation)](a, b, out, count);
}

template <class Real>
void unary(Unary operation, const Real* in, Real* out, size_t count) {
  const hn::ScalableTag<Real> tag;
  for (size_t i = 0; i < count; i += hn::Lanes(tag)) {
    auto numbers = hn::LoadU(tag, in + i);
    if (operation == Unary::negate) {
      numbers = hn::Xor(numbers, hn::SignBit(tag));
    } else if (operation == Unary::absolute) {
      numbers = hn::AndNot(hn::SignBit(tag), numbers);
    } else if (operation == Unary::square_root) {
      numbers = with_one_nan(tag, hn::Sqrt(numbers));
    } else {
      numbers = with_one_nan(tag, hn::Div(hn::Set(tag, Real{1}), numbers));
    }
    hn::StoreU(numbers, tag, out + i);
  }
}

constexpr hn::ScalableTag<uint16_t> kPairs;
constexpr hn::Rebind<uint8_t, hn::ScalableTag<uint16_t>> kJoined;

void join_pairs(int bits, const uint16_t* in, uint8_t* out, size_t count) {
  const auto mask = hn::Set(kPairs, static_cast<uint16_t>((1 << bits) - 1));
  const hn::ScalableTag<int16_t> demotable;
  for (size_t i = 0; i < count; i += hn::Lanes(kPairs)) {
    const auto pairs = hn::LoadU(kPairs, in + i);
    const auto second = hn::And(hn::ShiftRight<8>(pairs), mask);
    const auto joined = hn::Or(hn::And(pairs, mask), hn::ShiftLeftSame(second, bits));
    hn::StoreU(hn::DemoteTo(kJoined, hn::BitCast(demotable, joined)), kJoined, out + i);
  }
}

void split_pairs(int bits, const uint8_t* in, uint16_t* out, size_t count) {
  const auto mask = hn::Set(kPairs, static_cast<uint16_t>((1 << bits) - 1));
  for (size_t i = 0; i < count; i += hn::Lanes(kPairs)) {
    const auto joined = hn::PromoteTo(kPairs, hn::LoadU(kJoined, in + i));
    const auto second = hn::ShiftLeft<8>(hn::ShiftRightSame(joined, bits));
    hn::StoreU(hn::Or(hn::And(joined, mask), second), kPairs, out + i);
  }
}

// An integer that is ordered as the reduction wants the floats to be, with NaN the greatest.
template <Reduction kReduction>
HWY_INLINE Words rank_of(Floats numbers) {
  const Words bits = bits_of(numbers);
  const Words size = hn::And(bits, all(kMagnitude));
  if constexpr (kReduction == Reduction::largest_magnitude) return size;
  const Words rising = hn::Xor(size, hn::BroadcastSignBit(bits));
  return hn::IfThenElse(hn::Gt(size, all(kInfinity)), size,
                        kReduction == Reduction::maximum ? rising : hn::Not(rising));
}

template <Reduction kReduction>
HWY_INLINE float number_of(int32_t rank) {
  if (rank > kInfinity) return std::numeric_limits<float>::quiet_NaN();
  if (kReduction == Reduction::minimum) rank = ~rank;
  return std::bit_cast<float>(rank < 0 ? rank ^ kMagnitude : rank);
}

template <Reduction kReduction>
void extremes(const float* in, size_t run, size_t runs, float* out) {
  for (size_t r = 0; r < runs; ++r, in += run) {
    Words best = rank_of<kReduction>(hn::Set(kFloats, in[0]));
    size_t i = 0;
    for (; i + kLanes <= run; i += kLanes)
      best = hn::Max(best, rank_of<kReduction>(hn::LoadU(kFloats, in + i)));
    for (; i < run; ++i) best = hn::Max(best, rank_of<kReduction>(hn::Set(kFloats, in[i])));
    out[r] = number_of<kReduction>(hn::GetLane(hn::MaxOfLanes(kInts, best)));
  }
}

constexpr size_t kPartials = 16;
static_assert(kPartials % kLanes == 0);
using Partials = std::array<float, kPartials>;

HWY_INLINE float total_of(Partials& partial) {
#pragma GCC unroll 4
  for (size_t half = kPartials / 2; half > 0; half /= 2)
    for (size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
  return std::isnan(partial[0]) ? std::numeric_limits<float>::quiet_NaN() : partial[0];
}

void sums(const float* in, size_t run, size_t runs, float* out) {
  for (size_t r = 0; r < runs; ++r, in += run) {
    Partials partial;
    const size_t whole = run / kPartials * kPartials;
    for (size_t lane = 0; lane < kPartials; lane += kLanes) {
      Floats sum = hn::Zero(kFloats);
      for (size_t i = lane; i < whole; i += kPartials)
        sum = hn::Add(sum, hn::LoadU(kFloats, in + i));
      hn::StoreU(sum, kFloats, &partial[lane]);
    }
    for (size_t i = whole; i < run; ++i) partial[i - whole] += in[i];
    out[r] = total_of(partial);
  }
}

void reduce(Reduction reduction, const float* in, size_t run, size_t runs, float* out) {
  constexpr std::array kLoops = {extremes<Reduction::minimum>, extremes<Reduction::maximum>,
                                 extremes<Reduction::largest_magnitude>, sums};
  kLoops[static_cast<size_t>(reduction)](in, run, runs, out);
}

// Floats of this size are whole numbers, so adding it rounds to one, in the low bits.
constexpr float kWholeNumbers = 0x1.8p23F;

HWY_INLINE Words code_of(Floats number, Floats scale, CodeRange range) {
  const Floats anchor = hn::Set(kFloats, kWholeNumbers);
  Floats steps = hn::Div(number, scale);
  steps = hn::IfThenElseZero(hn::IsFinite(steps), steps);
  steps = hn::Max(steps, hn::Set(kFloats, static_cast<float>(range.lowest)));
  steps = hn::Min(steps, hn::Set(kFloats, static_cast<float>(range.highest)));
  const Words code = hn::Add(bits_of(hn::Add(steps, anchor)), all(range.offset));
  return hn::And(code, all(0xff));
}

void quantize(const float* in, size_t run, size_t runs, const float* scales, CodeRange range,
              uint8_t* out) {
  for (size_t r = 0; r < runs; ++r, in += run, out += run) {
    const Floats scale = hn::Set(kFloats, scales[r]);
    size_t i = 0;
    for (; i + kLanes <= run; i += kLanes)
      store_codes(code_of(hn::LoadU(kFloats, in + i), scale, range), out + i);
    for (; i < run; ++i)
      out[i] = static_cast<uint8_t>(hn::GetLane(code_of(hn::Set(kFloats, in[i]), scale, range)));
  }
}

// Floats without a sign are ordered as their bits are, with infinity and NaN on top.
void reaches(const float* in, size_t run, size_t runs, float* below, float* above) {
  for (size_t r = 0; r < runs; ++r, in += run) {
    Words down = all(0), up = all(0);
    for (size_t i = 0; i < run; i += kLanes) {
      const Words bits = bits_of(hn::LoadU(kFloats, in + i));
      down = hn::Max(down, hn::Xor(bits, all(~kMagnitude)));
      up = hn::Max(up, bits);
    }
    below[r] = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, down)));
    above[r] = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kInts, up)));
  }
}

Squares round_to_grids(const float* in, size_t run, size_t runs, const Grids& given, float unit,
                       uint8_t* out) {
  const Grids grids = given;
  const Floats anchor = hn::Set(kFloats, kWholeNumbers), units = hn::Set(kFloats, unit);
  const Floats last = hn::Set(kFloats, kWholeNumbers + static_cast<float>(grids.highest_code));
  Partials numbers, errors;
  for (size_t lane = 0; lane < kPartials; lane += kLanes) {
    Floats number_sum = hn::Zero(kFloats), error_sum = hn::Zero(kFloats);
    for (size_t r = 0; r < runs; ++r) {
      const Floats step = hn::Set(kFloats, grids.steps[r]);
      const Floats inverse = hn::Set(kFloats, grids.inverses[r]);
      const Floats zero = hn::Add(hn::Set(kFloats, grids.zeros[r]), anchor);
      for (size_t i = r * run + lane; i < (r + 1) * run; i += kPartials) {
        const Floats number = hn::LoadU(kFloats, in + i);
        const Floats code = hn::Min(hn::Max(hn::Add(hn::Mul(number, inverse), zero), anchor), last);
        store_codes(hn::And(bits_of(code), all(0xff)), out + i);
        const Floats size = hn::Mul(number, units);
        const Floats error = hn::Mul(hn::Sub(hn::Mul(hn::Sub(code, zero), step), number), units);
        number_sum = hn::Add(number_sum, hn::Mul(size, size));
        error_sum = hn::Add(error_sum, hn::Mul(error, error));
      }
    }
    hn::StoreU(number_sum, kFloats, &numbers[lane]);
    hn::StoreU(error_sum, kFloats, &errors[lane]);
  }
  return {total_of(numbers), total_of(errors)};
}

constexpr VectorKernels kKernels = {
    .name = HWY_STR(HWY_NAMESPACE),
    .from_float16 = from_float16,
    .from_bfloat16 = from_bfloat16,
    .from_small_float = from_small_float,
    .from_int8 = from_integers<int8_t>,
    .from_uint8 = from_integers<uint8_t>,
    .to_float16 = to_float16,
    .to_bfloat16 = to_bfloat16,
    .to_small_float = to_small_float,
    .binary32 = binary<float>,
    .binary64 = binary<double>,
    .unary32 = unary<float>,
    .unary64 = unary<double>,
    .join_pairs = join_pairs,
    .split_pairs = split_pairs,
    .reduce = reduce,
    .quantize = quantize,
    .reaches = reaches,
    .round_to_grids = round_to_grids,
};

}  // namespace
}  // namespace graft::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft {
namespace {

// The compiler asks the processor, so that Highway's headers are all that graft needs of it.
// Debian 12 has only a shared library, which calibrates a timer in every process that loads it.
std::vector<const VectorKernels*> find_runnable_kernels() {
  std::vector<const VectorKernels*> found;
#if HWY_TARGETS & HWY_AVX2
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
#if HWY_TARGETS & HWY_AVX3
  if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512cd"))
    found.push_back(&N_AVX3::kKernels);
#endif
  if (avx2) found.push_back(&N_AVX2::kKernels);
#elif HWY_ARCH_ARM_A64
  found.push_back(&HWY_STATIC_DISPATCH(kKernels));
#endif
#if HWY_TARGETS & HWY_EMU128
  found.push_back(&N_EMU128::kKernels);
#elif HWY_TARGETS & HWY_SCALAR
  found.push_back(&N_SCALAR::kKernels);
#endif
  return found;
}

}  // namespace

std::span<const VectorKernels* const> runnable_kernels() {
  static const std::vector<const VectorKernels*> found = find_runnable_kernels();
  return found;
}

}  // namespace graft
#endif
