// Every instruction set against a scalar reference that shares no code with the kernels.
#include "tensor/kernels.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "graft/format.h"
#include "tensor/row_rounder.h"

namespace graft {
namespace {

using recipes::Binary;
using recipes::Reduction;
using recipes::Unary;
using Codes = std::vector<uint64_t>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A float type as ONNX describes it. Codes are without their sign, and 0 stands for "none".
struct FloatSpec {
  DType dtype;
  int fraction_bits;
  int bias;
  uint64_t largest;
  uint64_t infinity;
  uint64_t nan;

  uint64_t sign() const { return uint64_t{1} << (bit_width(dtype) - 1); }
  bool has_negative_zero() const { return nan != sign(); }

  // Past `largest`, what the code would mean if the exponents went on.
  double magnitude(uint64_t code) const {
    const auto exponent = static_cast<int>(code >> fraction_bits);
    const uint64_t one = uint64_t{1} << fraction_bits;
    return std::ldexp(static_cast<double>(code % one + (exponent > 0 ? one : 0)),
                      std::max(exponent, 1) - bias - fraction_bits);
  }

  double value(uint64_t code) const {
    const uint64_t size = code % sign();
    double number = size <= largest ? magnitude(size) : size == infinity ? HUGE_VAL : kNan;
    if (code == sign() && !has_negative_zero()) number = kNan;
    return std::copysign(number, code >= sign() ? -1.0 : 1.0);
  }

  uint64_t code(double number, bool saturate = true) const {
    const uint64_t negative = std::signbit(number) ? sign() : 0;
    if (std::isnan(number)) return negative | (nan ? nan : largest);
    if (dtype == DType::float64) return std::bit_cast<uint64_t>(number);
    uint64_t nearest = largest + 1;
    if (const double size = std::abs(number); size < magnitude(nearest)) {
      const int exponent = std::max(std::ilogb(size), 1 - bias);
      nearest = (static_cast<uint64_t>(exponent + bias - 1) << fraction_bits) +
                static_cast<uint64_t>(std::nearbyint(std::ldexp(size, fraction_bits - exponent)));
    }
    if (nearest > largest)
      nearest = !nan || (saturate && bit_width(dtype) == 8) ? largest : infinity ? infinity : nan;
    return nearest == 0 && !has_negative_zero() ? 0 : negative | nearest;
  }
};

constexpr FloatSpec kHalf{DType::float16, 10, 15, 0x7bff, 0x7c00, 0x7e00};
constexpr FloatSpec kBrain{DType::bfloat16, 7, 127, 0x7f7f, 0x7f80, 0x7fc0};
constexpr FloatSpec kSingle{DType::float32, 23, 127, 0x7f7fffff, 0x7f800000, 0x7fc00000};
constexpr FloatSpec kDouble{DType::float64,    52, 1023, 0x7fefffffffffffff, 0x7ff0000000000000,
                            0x7ff8000000000000};
constexpr FloatSpec kNarrowFloats[] = {{DType::float4e2m1, 1, 1, 7, 0, 0},
                                       {DType::float8e4m3fn, 3, 7, 0x7e, 0, 0x7f},
                                       {DType::float8e4m3fnuz, 3, 8, 0x7f, 0, 0x80},
                                       {DType::float8e5m2, 2, 15, 0x7b, 0x7c, 0x7e},
                                       {DType::float8e5m2fnuz, 2, 16, 0x7f, 0, 0x80},
                                       kHalf,
                                       kBrain};

// As in `raw_data`, and aligned for any type.
Codes packed_codes(DType dtype, const Codes& codes) {
  const auto bits = static_cast<size_t>(bit_width(dtype));
  Codes words(codes.size() * bits / 64 + 1);
  for (size_t i = 0; i < codes.size(); ++i)
    words[i * bits / 64] |= (codes[i] & (~uint64_t{0} >> (64 - bits))) << (i * bits % 64);
  return words;
}

Codes every_code(DType dtype) {
  Codes codes;
  while (codes.size() >> bit_width(dtype) == 0) codes.push_back(codes.size());
  return codes;
}

Codes random_codes(DType dtype, size_t count) {
  static std::mt19937_64 random(2);  // NOLINT(bugprone-random-generator-seed): repeatable.
  Codes codes(count);
  for (uint64_t& code : codes) code = random() >> (64 - bit_width(dtype));
  return codes;
}

// `run(kernels, out)` must write these codes, and nothing after them.
template <class Run>
void expect_on_every_target(DType dtype, const Codes& expected, Run run) {
  const Codes words = packed_codes(dtype, expected);
  for (const VectorKernels* target : runnable_kernels()) {
    Codes out(words.size());
    run(Kernels(*target), out.data());
    const auto [found, wanted] = std::ranges::mismatch(out, words);
    ASSERT_TRUE(found == out.end())
        << target->name << " gives " << std::hex << *found << " for " << *wanted << " in word "
        << found - out.begin() << " of " << to_string(dtype);
  }
}

template <class Reference>
void expect_cast(DType from, const Codes& codes, DType to, Reference reference,
                 recipes::CastOptions options = {}) {
  SCOPED_TRACE(text("{} to {}, saturate = {}", from, to, options.saturate));
  Codes expected;
  for (const uint64_t code : codes) expected.push_back(reference(code));
  const Codes in = packed_codes(from, codes);
  expect_on_every_target(to, expected, [&](const Kernels& kernels, void* out) {
    kernels.cast(from, in.data(), to, out, codes.size(), options);
  });
}

void expect_float_cast(const FloatSpec& from, const Codes& codes, const FloatSpec& to) {
  for (const bool saturate : {true, false})
    if (from.dtype != to.dtype && (saturate || bit_width(to.dtype) == 8))
      expect_cast(from.dtype, codes, to.dtype,
                  [&](uint64_t code) { return to.code(from.value(code), saturate); }, {saturate});
}

TEST(Kernels, TheLastTargetIsPortable) {
  const std::string last = runnable_kernels().back()->name;
  EXPECT_TRUE(last == "N_SCALAR" || last == "N_EMU128") << last;
}

TEST(Kernels, CastEveryNarrowFloatToEveryFloatType) {
  for (const FloatSpec& from : kNarrowFloats) {
    for (const FloatSpec& to : kNarrowFloats) expect_float_cast(from, every_code(from.dtype), to);
    for (const FloatSpec& to : {kSingle, kDouble})
      expect_float_cast(from, every_code(from.dtype), to);
  }
}

// Beside a tie, rounding twice would show.
TEST(Kernels, CastWideFloatsAtAndBesideEveryTie) {
  for (const FloatSpec& from : {kSingle, kDouble}) {
    for (const FloatSpec& to : kNarrowFloats) {
      Codes codes = random_codes(from.dtype, 1001);
      codes.insert(codes.end(), {from.infinity, from.nan + 1, from.sign(), 1, from.largest});
      for (uint64_t code = 0; code <= to.largest; ++code) {
        const uint64_t tie = from.code((to.magnitude(code) + to.magnitude(code + 1)) / 2);
        codes.insert(codes.end(), {tie, tie + 1, (tie - 1) | from.sign()});
      }
      expect_float_cast(from, codes, to);
    }
  }
  Codes numbers = random_codes(DType::float32, 5001);
  std::erase_if(numbers, [](uint64_t code) { return std::isnan(kSingle.value(code)); });
  expect_float_cast(kSingle, numbers, kDouble);
  for (uint64_t& code : numbers)
    code = kDouble.code(kSingle.value(code)) + (1 << 28) - code % 3 + 1;
  expect_float_cast(kDouble, numbers, kSingle);
}

TEST(Kernels, CastEverySmallInteger) {
  for (const DType from : {DType::uint2, DType::int2, DType::uint4, DType::int4, DType::uint8,
                           DType::int8, DType::uint16, DType::int16}) {
    const auto value = [&](uint64_t code) {
      const bool negative = to_string(from)[0] == 'i' && code >> (bit_width(from) - 1);
      return static_cast<int64_t>(code) - (negative ? int64_t{1} << bit_width(from) : 0);
    };
    for (const FloatSpec& to : {kNarrowFloats[1], kHalf, kBrain, kSingle, kDouble})
      expect_cast(from, every_code(from), to.dtype,
                  [&](uint64_t code) { return to.code(static_cast<double>(value(code))); });
    for (const DType to : {DType::int4, DType::uint8, DType::int64})
      expect_cast(from, every_code(from), to,
                  [&](uint64_t code) { return static_cast<uint64_t>(value(code)); });
    expect_cast(from, every_code(from), DType::boolean, [](uint64_t code) { return code != 0; });
  }
}

TEST(Kernels, CastLargeIntegersWithOneRounding) {
  const uint64_t tie = (uint64_t{1} << 60) + (uint64_t{1} << 36);
  expect_cast(DType::int64, {tie, tie + 1, 0 - tie - 1, uint64_t{1} << 63}, DType::float32,
              [](uint64_t code) {
                return std::bit_cast<uint32_t>(static_cast<float>(static_cast<int64_t>(code)));
              });
}

TEST(Kernels, CastFloatsToIntegersTowardsZero) {
  expect_cast(DType::float16, every_code(DType::float16), DType::int8, [](uint64_t code) {
    const double number = kHalf.value(code);
    return static_cast<uint8_t>(std::isnan(number) ? 0 : int(std::clamp(number, -128.0, 127.0)));
  });
}

TEST(Kernels, CastToAndFromPowersOfTwo) {
  using Rounding = recipes::CastOptions::Rounding;
  expect_cast(DType::float8e8m0, every_code(DType::float8e8m0), DType::float32, [](uint64_t code) {
    return kSingle.code(code == 255 ? kNan : std::ldexp(1.0, static_cast<int>(code) - 127));
  });
  Codes positive = every_code(DType::bfloat16);
  positive.resize(kBrain.sign());
  for (const Rounding mode : {Rounding::up, Rounding::down, Rounding::nearest}) {
    for (const bool saturate : {true, false}) {
      const auto reference = [&](uint64_t code) -> uint64_t {
        const double number = kBrain.value(code);
        if (!(number >= 0x1p-127 && number <= 0x1p127))
          return std::isnan(number) || !saturate ? 255 : number < 1 ? 0 : 254;
        const double fraction = std::ldexp(number, -std::ilogb(number));
        const bool up =
            mode == Rounding::up ? fraction > 1 : mode == Rounding::nearest && fraction >= 1.5;
        return static_cast<uint64_t>(std::ilogb(number)) + 127 + (up ? 1 : 0);
      };
      expect_cast(DType::bfloat16, positive, DType::float8e8m0, reference, {saturate, mode});
    }
  }
}

double combine_reals(Binary operation, double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return kNan;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  const double results[] = {a + b, a - b, a * b, a / b, a_is_less ? a : b, a_is_less ? b : a};
  const double result = results[static_cast<size_t>(operation)];
  return std::isnan(result) ? kNan : result;
}

TEST(Kernels, ArithmeticIsCorrectlyRounded) {
  for (const FloatSpec& type : {kHalf, kBrain, kSingle, kDouble}) {
    Codes a = bit_width(type.dtype) == 16 ? every_code(type.dtype) : random_codes(type.dtype, 9001);
    Codes b = random_codes(type.dtype, a.size());
    const Codes special = {0, type.sign(), 1, type.infinity, type.infinity | type.sign(), type.nan};
    for (const uint64_t first : special) {
      a.insert(a.end(), special.size(), first);
      b.insert(b.end(), special.begin(), special.end());
    }
    const Codes x = packed_codes(type.dtype, a), y = packed_codes(type.dtype, b);
    for (const Binary operation : {Binary::add, Binary::subtract, Binary::multiply, Binary::divide,
                                   Binary::minimum, Binary::maximum}) {
      SCOPED_TRACE(static_cast<int>(operation));
      Codes expected;
      for (size_t i = 0; i < a.size(); ++i)
        expected.push_back(type.code(combine_reals(operation, type.value(a[i]), type.value(b[i]))));
      expect_on_every_target(type.dtype, expected, [&](const Kernels& kernels, void* out) {
        kernels.apply(operation, type.dtype, x.data(), y.data(), out, a.size());
      });
    }
  }
}

TEST(Kernels, UnaryArithmeticIsCorrectlyRounded) {
  for (const FloatSpec& type : {kHalf, kBrain, kSingle, kDouble}) {
    Codes codes =
        bit_width(type.dtype) == 16 ? every_code(type.dtype) : random_codes(type.dtype, 9001);
    std::erase_if(codes, [&](uint64_t code) { return std::isnan(type.value(code)); });
    const Codes in = packed_codes(type.dtype, codes);
    for (const Unary operation :
         {Unary::negate, Unary::absolute, Unary::square_root, Unary::reciprocal}) {
      Codes expected;
      for (const uint64_t code : codes) {
        const double x = type.value(code);
        const double results[] = {-x, std::abs(x), x < 0 ? kNan : std::sqrt(x), 1 / x};
        expected.push_back(type.code(results[static_cast<size_t>(operation)]));
      }
      expect_on_every_target(type.dtype, expected, [&](const Kernels& kernels, void* out) {
        kernels.apply(operation, type.dtype, in.data(), out, codes.size());
      });
    }
  }
}

TEST(Kernels, IntegerArithmeticWrapsAround) {
  for (const DType dtype : {DType::int8, DType::uint16, DType::int32, DType::int64}) {
    const Codes a = random_codes(dtype, 77), b = random_codes(dtype, 77);
    for (const Binary operation : {Binary::add, Binary::subtract, Binary::multiply}) {
      Codes expected;
      for (size_t i = 0; i < a.size(); ++i)
        expected.push_back(
            Codes{a[i] + b[i], a[i] - b[i], a[i] * b[i]}[static_cast<size_t>(operation)]);
      expect_on_every_target(dtype, expected, [&](const Kernels& kernels, void* out) {
        kernels.apply(operation, dtype, packed_codes(dtype, a).data(),
                      packed_codes(dtype, b).data(), out, a.size());
      });
    }
  }
}

// Mostly finite, and of all sizes that float16 has.
std::vector<float> random_halves(size_t count) {
  std::vector<float> numbers;
  for (const uint64_t code : random_codes(DType::float16, count))
    numbers.push_back(static_cast<float>(kHalf.value(code % 41 == 0 ? code : code & 0xfbff)));
  return numbers;
}

double reduce_reals(Reduction reduction, std::span<const float> run) {
  if (reduction == Reduction::sum) {
    std::array<float, 16> partial{};
    for (size_t i = 0; i < run.size(); ++i) partial[i % 16] += run[i];
    for (size_t half = 8; half > 0; half /= 2)
      for (size_t i = 0; i < half; ++i) partial[i] += partial[i + half];
    return std::isnan(partial[0]) ? kNan : partial[0];
  }
  const bool of_sizes = reduction == Reduction::largest_magnitude;
  double best = of_sizes ? 0 : run[0];
  for (const float number : run)
    best = combine_reals(reduction == Reduction::minimum ? Binary::minimum : Binary::maximum, best,
                         of_sizes ? std::abs(number) : number);
  return best;
}

TEST(Kernels, ReduceRunsOfAnyLength) {
  constexpr size_t kRuns = 300;
  for (const size_t run : {1, 7, 16, 32, 45, 128}) {
    const std::vector<float> numbers = random_halves(run * kRuns);
    for (const Reduction reduction :
         {Reduction::minimum, Reduction::maximum, Reduction::largest_magnitude, Reduction::sum}) {
      Codes expected;
      for (size_t i = 0; i < kRuns; ++i)
        expected.push_back(kSingle.code(reduce_reals(reduction, {&numbers[i * run], run})));
      expect_on_every_target(DType::float32, expected, [&](const Kernels& kernels, void* out) {
        kernels.reduce(reduction, numbers.data(), run, kRuns, static_cast<float*>(out));
      });
    }
  }
}

TEST(Kernels, QuantizeToTheNearestCode) {
  constexpr size_t kRuns = 300;
  for (const size_t run : {5, 32, 45}) {
    const std::vector<float> numbers = random_halves(run * kRuns);
    std::vector<float> scales = random_halves(kRuns);
    scales[0] = 0;
    std::fill_n(&scales[1], 100, 2);  // Which makes ties.
    for (const CodeRange range : {CodeRange{-128, 127, 128}, CodeRange{-8, 7, 0}}) {
      Codes expected;
      for (size_t i = 0; i < numbers.size(); ++i) {
        const float steps = std::nearbyint(numbers[i] / scales[i / run]);
        const double code =
            std::isfinite(steps) ? std::clamp<double>(steps, range.lowest, range.highest) : 0;
        expected.push_back(static_cast<uint8_t>(static_cast<int>(code) + range.offset));
      }
      expect_on_every_target(DType::uint8, expected, [&](const Kernels& kernels, void* out) {
        kernels.quantize(numbers.data(), run, kRuns, scales.data(), range,
                         static_cast<uint8_t*>(out));
      });
    }
  }
}

// What a row is rounded to, worked out one number at a time.
struct RoundedRow {
  Codes codes, scales, zero_points;

  RoundedRow(const std::vector<float>& row, BlockFormat format, const FloatSpec& scale_type) {
    const auto size = static_cast<size_t>(format.block_size);
    const int highest = (1 << format.bits) - 1;
    for (size_t start = 0; start < row.size(); start += size) {
      std::vector<float> block(size);
      std::copy_n(&row[start], std::min(size, row.size() - start), block.begin());
      const float above = std::max(0.0F, std::ranges::max(block));
      const float below = std::max(0.0F, -std::ranges::min(block));
      const float far = std::max(above, below), near = std::min(above, below);
      int zero = (highest + 1) / 2;
      float step = 0;
      if (far > 0 && format.symmetric)
        step = (above > below ? -far : far) / static_cast<float>(zero);
      if (far > 0 && !format.symmetric) {
        const float steps = std::floor((static_cast<float>(highest) + 0.5F) / (1 + near / far));
        step = far / steps;
        zero = above > below ? highest - static_cast<int>(steps) : static_cast<int>(steps);
      }
      scales.push_back(scale_type.code(step));
      zero_points.push_back(static_cast<uint64_t>(zero));
      step = static_cast<float>(scale_type.value(scales.back()));
      for (const float number : block) {
        const float place = step == 0 ? 0 : number * (1 / step);
        codes.push_back(static_cast<uint64_t>(
            std::clamp<double>(std::nearbyint(static_cast<double>(place) + zero), 0, highest)));
      }
    }
  }
};

TEST(Kernels, RoundRowsToBlocks) {
  for (const BlockFormat format :
       {BlockFormat{4, 16, false}, {4, 32, true}, {4, 128, false}, {8, 32, false}, {8, 64, true}}) {
    for (const FloatSpec& scale_type : {kSingle, kHalf, kBrain}) {
      std::vector<float> row = random_halves(4003);
      std::ranges::replace_if(row, [](float number) { return !std::isfinite(number); }, 1);
      std::fill_n(&row[256], 256, 0);
      for (size_t i = 512; i < 1024; ++i)
        row[i] = i < 768 ? std::abs(row[i]) : static_cast<float>(i % 31) - 15;
      const RoundedRow expected(row, format, scale_type);
      std::vector<double> errors;
      const auto expect_part = [&](DType dtype, const Codes& codes,
                                   char* RowRounder::Places::* part) {
        expect_on_every_target(dtype, codes, [&](const Kernels& kernels, void* out) {
          RowRounder rounder(format, std::ssize(row), scale_type.dtype, kernels);
          ASSERT_TRUE(rounder.take(DType::float32, row.data()));
          errors.push_back(rounder.round().errors);
          std::string elsewhere(2 * row.size(), 0);
          RowRounder::Places places{elsewhere.data(), elsewhere.data(), elsewhere.data()};
          places.*part = static_cast<char*>(out);
          rounder.store(places);
        });
      };
      const DType code_type = format.bits == 4 ? DType::uint4 : DType::uint8;
      expect_part(code_type, expected.codes, &RowRounder::Places::codes);
      expect_part(scale_type.dtype, expected.scales, &RowRounder::Places::scales);
      if (!format.symmetric)
        expect_part(code_type, expected.zero_points, &RowRounder::Places::zero_points);
      EXPECT_GT(errors.front(), 0);
      EXPECT_EQ(std::ranges::min(errors), std::ranges::max(errors));
    }
  }
}

TEST(Kernels, RoundNoRowThatIsNotFinite) {
  for (const VectorKernels* target : runnable_kernels()) {
    for (const double bad : {kNan, -kNan, HUGE_VAL, -HUGE_VAL}) {
      for (const size_t place : {0, 21, 69}) {
        std::vector<float> row(70, 3e38F);
        RowRounder rounder({}, std::ssize(row), DType::float32, Kernels(*target));
        EXPECT_TRUE(rounder.take(DType::float32, row.data()));
        EXPECT_TRUE(std::isfinite(rounder.round().relative()));
        row[place] = static_cast<float>(bad);
        EXPECT_FALSE(rounder.take(DType::float32, row.data())) << target->name << " " << place;
      }
    }
  }
}

TEST(Kernels, PackAndUnpackAnyCount) {
  for (const DType dtype : {DType::uint2, DType::uint4}) {
    for (const size_t count : {1, 3, 255, 256, 2051}) {
      const int bits = bit_width(dtype);
      Codes codes = random_codes(DType::uint8, count);
      const Codes bytes = packed_codes(DType::uint8, codes), packed = packed_codes(dtype, codes);
      expect_on_every_target(dtype, codes, [&](const Kernels& kernels, void* out) {
        kernels.pack(bits, reinterpret_cast<const uint8_t*>(bytes.data()),
                     static_cast<uint8_t*>(out), count);
      });
      for (uint64_t& code : codes) code %= uint64_t{1} << bits;
      expect_on_every_target(DType::uint8, codes, [&](const Kernels& kernels, void* out) {
        kernels.unpack(bits, reinterpret_cast<const uint8_t*>(packed.data()),
                       static_cast<uint8_t*>(out), count);
      });
    }
  }
}

}  // namespace
}  // namespace graft
