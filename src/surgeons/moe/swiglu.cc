#include "surgeons/moe/swiglu.h"

#include <algorithm>

#include "graft/walk.h"
#include "surgeons/moe/linear.h"

namespace graft::surgeons {
namespace {

constexpr int kDeepestProduct = 5;

/// `number * values... * sigmoid(slope * argument)...`
struct Factors {
  struct Sigmoid {
    double slope;
    Element argument;
  };

  double number = 1;
  std::vector<Element> values;
  std::vector<Sigmoid> sigmoids;
};

// Whether `element` could be multiplied into `factors`.
bool multiply(Analysis& analysis, const std::optional<Element>& element, int depth,
              Factors& factors) {
  if (!element || depth == kDeepestProduct) return false;
  const Element origin = origin_of(analysis, *element);
  const Node* node = origin.value->producer();
  const auto operand = [&](size_t slot) { return operand_element(analysis, origin, slot); };
  if (const std::optional<double> number = analysis.scalar(element->value)) {
    factors.number *= *number;
  } else if (node && node->is("Mul")) {
    return multiply(analysis, operand(0), depth + 1, factors) &&
           multiply(analysis, operand(1), depth + 1, factors);
  } else if (node && (node->is("Sigmoid") || node->is("Swish") || node->is(ms("QuickGelu")))) {
    Factors inner;
    if (!multiply(analysis, operand(0), depth + 1, inner) || inner.values.size() != 1 ||
        !inner.sigmoids.empty())
      return false;
    const double alpha = node->float_or("alpha", node->is(ms("QuickGelu")) ? 1.702F : 1);
    factors.sigmoids.push_back({alpha * inner.number, inner.values[0]});
    if (node->is("Sigmoid")) return true;
    factors.number *= inner.number;
    factors.values.push_back(inner.values[0]);
  } else {
    factors.values.push_back(origin);
  }
  return true;
}

// If the element is `op` of another one and a number, moves to that other one.
std::optional<double> take_number(Analysis& analysis, OpId op, Element& element) {
  const Node* node = produced_by(element.value, op);
  for (size_t slot = 0; node && node->input_count() == 2 && slot < 2; ++slot) {
    const std::optional<double> number = analysis.scalar(node->input(slot));
    const auto other = number ? operand_element(analysis, element, 1 - slot) : std::nullopt;
    if (!other) continue;
    element = origin_of(analysis, *other);
    return number;
  }
  return std::nullopt;
}

struct Bounds {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;
};

// Moves to what the element is a clamp of.
Bounds take_bounds(Analysis& analysis, Element& element) {
  if (const Node* clip = produced_by(element.value, "Clip")) {
    const auto bound = [&](size_t slot, std::string_view name, float open) {
      return clip->input(slot) ? analysis.scalar(clip->input(slot)) : clip->float_or(name, open);
    };
    const auto low = bound(1, "min", -HUGE_VALF), high = bound(2, "max", HUGE_VALF);
    if (!low || !high) return {};
    element = origin_of(analysis, {clip->input(0), element.index});
    return {*low, *high};
  }
  std::optional<double> high = take_number(analysis, "Min", element);
  const std::optional<double> low = take_number(analysis, "Max", element);
  if (!high) high = take_number(analysis, "Min", element);
  return {low.value_or(-HUGE_VAL), high.value_or(HUGE_VAL)};
}

}  // namespace

std::optional<GatedUnit> read_gated_unit(Analysis& analysis, const Element& element) {
  Factors factors;
  if (!multiply(analysis, element, 0, factors) || factors.number != 1 ||
      factors.values.size() != 2 || factors.sigmoids.size() != 1)
    return std::nullopt;
  const auto& [alpha, argument] = factors.sigmoids[0];
  if (factors.values[0] != argument) std::ranges::reverse(factors.values);
  if (factors.values[0] != argument) return std::nullopt;

  GatedUnit unit{factors.values[0], factors.values[1], {alpha}};
  unit.activation.beta = take_number(analysis, "Add", unit.up).value_or(0);
  const Bounds gate = take_bounds(analysis, unit.gate), up = take_bounds(analysis, unit.up);
  unit.activation.limit = gate.high;
  const bool has_one_limit =
      gate.high > 0 && gate.low == -HUGE_VAL && up.high == gate.high && up.low == -gate.high;
  return has_one_limit ? std::optional(unit) : std::nullopt;
}

}  // namespace graft::surgeons
