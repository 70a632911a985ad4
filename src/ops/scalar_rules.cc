#include "ops/scalar_rules.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>

#include "graft/model.h"
#include "ir/symbolic.h"

namespace graft::scalar_rules {
namespace {

using Reals = const Operands<double>&;
using Integers = const Operands<int64_t>&;
using Sizes = const Operands<Dim>&;
using Order = const SizeOrder&;
using Integer = std::optional<int64_t>;
using Size = std::optional<Dim>;

constexpr size_t kOneOrMore = ScalarRules::kOneOrMore;
// An operator that is `disputed_on_nan` gives this where it has no agreed result.
constexpr double kNoAgreedResult = std::numeric_limits<double>::quiet_NaN();

// It defines Mod of floats without `fmod`, and shifts by more than a type's width.
bool is_opset_28(const Node& node) { return node.graph().opsets().version() >= 28; }

// Unsigned arithmetic wraps around, where signed overflow is undefined in C++.
uint64_t bits(int64_t number) { return static_cast<uint64_t>(number); }
Integer from_bits(uint64_t pattern) { return static_cast<int64_t>(pattern); }

bool can_divide(Integers x) {
  const bool overflows = x[1] == -1 && x[0] < 0 && wrapped_to(x.dtype, *from_bits(-bits(x[0]))) < 0;
  return x[1] != 0 && !overflows;
}

// Div truncates, which is the floor only when nothing is negative.
bool divides_to_floor(Sizes x) {
  return proved_at_most(0, x[0]) && proved_at_most(0, x[1]) && x[1] != 0;
}

double real_remainder(Reals x) {
  const double rest = std::fmod(x[0], x[1]);
  if (x.node.int_or("fmod", 0) != 0) return rest;
  if (!is_opset_28(x.node)) return kNoAgreedResult;
  if (rest == 0) return std::copysign(0.0, x[1]);
  return (rest < 0) == (x[1] < 0) ? rest : rest + x[1];
}

Integer integer_remainder(Integers x) {
  if (!can_divide(x)) return std::nullopt;
  const int64_t rest = x[0] % x[1];
  if (x.node.int_or("fmod", 0) == 0)
    return rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
  // ONNX Runtime takes this one through a double.
  const auto is_exact = [](int64_t number) {
    return std::abs(static_cast<double>(number)) < 0x1p53;
  };
  return is_exact(x[0]) && is_exact(x[1]) ? Integer(rest) : std::nullopt;
}

Integer shifted(Integers x) {
  const std::string_view direction = x.node.string_or("direction", "");
  if (direction != "LEFT" && direction != "RIGHT") return std::nullopt;
  if (x[1] >= 0 && x[1] < bit_width(x.dtype))
    return direction == "LEFT" ? from_bits(bits(x[0]) << x[1]) : x[0] >> x[1];
  if (!is_opset_28(x.node)) return std::nullopt;
  return direction == "RIGHT" && x[0] < 0 ? -1 : 0;
}

Size extreme_size(Sizes x, Order at_most, bool largest) {
  Dim result = x[0];
  for (const Dim& next : x.values.subspan(1)) {
    if (const std::optional<bool> is_below = at_most(next, result)) {
      if (*is_below != largest) result = next;
    } else {
      result = largest ? max(result, next) : min(result, next);
    }
  }
  return result;
}

// Before opset 11 the bounds are attributes.
double clipped_real(Reals x) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const double low = x.node.input(1) ? x[1] : x.node.float_or("min", -kInfinity);
  const double high = x.node.input(2) ? x.values.back() : x.node.float_or("max", kInfinity);
  const double result = std::min(std::max(x[0], low), high);
  // A bound that is left out is none in some runtimes, and the largest finite number in others.
  return std::isinf(result) ? kNoAgreedResult : result;
}

Integer clipped_integer(Integers x) {
  const int64_t raised = x.node.input(1) ? std::max(x[0], x[1]) : x[0];
  return x.node.input(2) ? std::min(raised, x.values.back()) : raised;
}

Size size_of_truth(std::optional<bool> known, bool wanted = true) {
  return known ? Size(*known == wanted) : std::nullopt;
}

Size sizes_equal(Sizes x, Order at_most) {
  if (const Truth known = equal(x[0], x[1]); known != Truth::unknown) return known == Truth::yes;
  const std::optional<bool> at_least = at_most(x[1], x[0]);
  return size_of_truth(at_least == true ? at_most(x[0], x[1]) : at_least);
}

template <class Compare>
constexpr ScalarRules comparison(Size (*sizes)(Sizes, Order)) {
  return {2, [](Reals x) -> double { return Compare()(x[0], x[1]); },
          [](Integers x) -> Integer { return Compare()(x[0], x[1]); }, sizes};
}

double total(Reals x) { return std::accumulate(x.values.begin() + 1, x.values.end(), x[0]); }
double alpha(Reals x, float fallback) { return x.node.float_or("alpha", fallback); }
double logistic(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

double gelu(Reals x) {
  const std::string_view form = x.node.string_or("approximate", "none");
  if (form == "none") return x[0] / 2 * std::erfc(-x[0] / std::numbers::sqrt2);
  if (form != "tanh") return kNoAgreedResult;
  const double inner = std::sqrt(2 / std::numbers::pi) * (x[0] + 0.044715 * x[0] * x[0] * x[0]);
  return x[0] / 2 * (1 + std::tanh(inner));
}

double selu(Reals x) {
  const double below = alpha(x, 1.67326319F) * std::expm1(x[0]);
  return x.node.float_or("gamma", 1.05070102F) * (x[0] > 0 ? x[0] : below);
}

double shrunk(Reals x) {
  const double bias = x.node.float_or("bias", 0);
  const double threshold = x.node.float_or("lambd", 0.5F);
  if (x[0] < -threshold) return x[0] + bias;
  return x[0] > threshold ? x[0] - bias : 0;
}

double is_detected_infinity(Reals x) {
  return std::isinf(x[0]) && x.node.int_or(x[0] < 0 ? "detect_negative" : "detect_positive", 1);
}

}  // namespace

// Arithmetic.
const ScalarRules kAdd = {2, [](Reals x) { return x[0] + x[1]; },
                          [](Integers x) { return from_bits(bits(x[0]) + bits(x[1])); },
                          [](Sizes x, Order) -> Size { return x[0] + x[1]; }};
const ScalarRules kSub = {2, [](Reals x) { return x[0] - x[1]; },
                          [](Integers x) { return from_bits(bits(x[0]) - bits(x[1])); },
                          [](Sizes x, Order) -> Size { return x[0] - x[1]; }};
const ScalarRules kMul = {2, [](Reals x) { return x[0] * x[1]; },
                          [](Integers x) { return from_bits(bits(x[0]) * bits(x[1])); },
                          [](Sizes x, Order) -> Size { return x[0] * x[1]; }};
const ScalarRules kDiv = {
    2, [](Reals x) { return x[0] / x[1]; },
    [](Integers x) { return can_divide(x) ? x[0] / x[1] : Integer(); },
    [](Sizes x, Order) { return divides_to_floor(x) ? floor_div(x[0], x[1]) : Size(); }};
const ScalarRules kMod = {2, real_remainder, integer_remainder, [](Sizes x, Order) {
                            return divides_to_floor(x) ? x[0] - floor_div(x[0], x[1]) * x[1]
                                                       : Size();
                          }};
const ScalarRules kNeg = {1, [](Reals x) { return -x[0]; },
                          [](Integers x) { return from_bits(-bits(x[0])); },
                          [](Sizes x, Order) -> Size { return x[0] * -1; }};
const ScalarRules kAbs = {1, [](Reals x) { return std::abs(x[0]); },
                          [](Integers x) { return x[0] < 0 ? from_bits(-bits(x[0])) : x[0]; }};
const ScalarRules kSign = {1, [](Reals x) -> double { return (x[0] > 0) - (x[0] < 0); },
                           [](Integers x) -> Integer { return (x[0] > 0) - (x[0] < 0); }};
const ScalarRules kPow = {2, [](Reals x) { return std::pow(x[0], x[1]); }};
const ScalarRules kReciprocal = {1, [](Reals x) { return 1 / x[0]; }};
const ScalarRules kSum = {kOneOrMore, total};
const ScalarRules kMean = {kOneOrMore,
                           [](Reals x) { return total(x) / static_cast<double>(x.values.size()); }};

// Choosing.
const ScalarRules kMin = {kOneOrMore, [](Reals x) { return std::ranges::min(x.values); },
                          [](Integers x) -> Integer { return std::ranges::min(x.values); },
                          [](Sizes x, Order at_most) { return extreme_size(x, at_most, false); }};
const ScalarRules kMax = {kOneOrMore, [](Reals x) { return std::ranges::max(x.values); },
                          [](Integers x) -> Integer { return std::ranges::max(x.values); },
                          [](Sizes x, Order at_most) { return extreme_size(x, at_most, true); }};
const ScalarRules kClip = {kOneOrMore, clipped_real, clipped_integer};
const ScalarRules kWhere = {
    3, [](Reals x) { return x[x[0] != 0 ? 1 : 2]; },
    [](Integers x) -> Integer { return x[x[0] != 0 ? 1 : 2]; },
    [](Sizes x, Order) { return x[0].value() ? x[x[0] != 0 ? 1 : 2] : Size(); }};

// Comparisons and tests.
const ScalarRules kEqual = comparison<std::equal_to<>>(sizes_equal);
const ScalarRules kLess = comparison<std::less<>>(
    [](Sizes x, Order at_most) { return size_of_truth(at_most(x[1], x[0]), false); });
const ScalarRules kLessOrEqual = comparison<std::less_equal<>>(
    [](Sizes x, Order at_most) { return size_of_truth(at_most(x[0], x[1])); });
const ScalarRules kGreater = comparison<std::greater<>>(
    [](Sizes x, Order at_most) { return size_of_truth(at_most(x[0], x[1]), false); });
const ScalarRules kGreaterOrEqual = comparison<std::greater_equal<>>(
    [](Sizes x, Order at_most) { return size_of_truth(at_most(x[1], x[0])); });
const ScalarRules kIsNaN = {1, [](Reals x) -> double { return std::isnan(x[0]); }};
const ScalarRules kIsInf = {1, is_detected_infinity};

// Logic and bits.
const ScalarRules kAnd = {2, nullptr, [](Integers x) -> Integer { return x[0] & x[1]; }};
const ScalarRules kOr = {2, nullptr, [](Integers x) -> Integer { return x[0] | x[1]; }};
const ScalarRules kXor = {2, nullptr, [](Integers x) -> Integer { return x[0] ^ x[1]; }};
const ScalarRules kNot = {1, nullptr, [](Integers x) -> Integer { return x[0] == 0; }};
const ScalarRules kBitwiseNot = {1, nullptr, [](Integers x) -> Integer { return ~x[0]; }};
const ScalarRules kBitShift = {2, nullptr, shifted};

// Activations.
const ScalarRules kRelu = {1, [](Reals x) { return std::max(x[0], 0.0); },
                           [](Integers x) -> Integer { return std::max<int64_t>(x[0], 0); }};
const ScalarRules kLeakyRelu = {1,
                                [](Reals x) { return x[0] < 0 ? x[0] * alpha(x, 0.01F) : x[0]; }};
const ScalarRules kPRelu = {2, [](Reals x) { return x[0] < 0 ? x[0] * x[1] : x[0]; }};
const ScalarRules kThresholdedRelu = {1, [](Reals x) { return x[0] > alpha(x, 1) ? x[0] : 0; }};
const ScalarRules kElu = {1,
                          [](Reals x) { return x[0] < 0 ? alpha(x, 1) * std::expm1(x[0]) : x[0]; }};
const ScalarRules kCelu = {1, [](Reals x) {
                             const double below = alpha(x, 1) * std::expm1(x[0] / alpha(x, 1));
                             return std::max(x[0], 0.0) + std::min(below, 0.0);
                           }};
const ScalarRules kSelu = {1, selu};
const ScalarRules kShrink = {1, shrunk};
const ScalarRules kSigmoid = {1, [](Reals x) { return logistic(x[0]); }};
const ScalarRules kHardSigmoid = {
    1, [](Reals x) {
      return std::clamp(alpha(x, 0.2F) * x[0] + x.node.float_or("beta", 0.5F), 0.0, 1.0);
    }};
const ScalarRules kSwish = {1, [](Reals x) { return x[0] * logistic(alpha(x, 1) * x[0]); }};
const ScalarRules kHardSwish = {
    1, [](Reals x) { return x[0] * std::clamp(x[0] / 6 + 0.5, 0.0, 1.0); }};
const ScalarRules kGelu = {1, gelu};
const ScalarRules kSoftplus = {1, [](Reals x) { return softplus(x[0]); }};
const ScalarRules kSoftsign = {1, [](Reals x) { return x[0] / (1 + std::abs(x[0])); }};
const ScalarRules kMish = {1, [](Reals x) { return x[0] * std::tanh(softplus(x[0])); }};

}  // namespace graft::scalar_rules
