#include "ops/scalars.h"

#include <algorithm>
#include <cmath>

#include "ir/symbolic.h"
#include "ops/operators.h"

namespace graft {
namespace {

bool takes(const ScalarRules& rules, size_t count) {
  return rules.operand_count == ScalarRules::kOneOrMore ? count > 0 : count == rules.operand_count;
}

}  // namespace

std::optional<bool> proved_order(const Dim& a, const Dim& b) {
  if (proved_at_most(a, b)) return true;
  return b != INT64_MAX && proved_at_most(b + 1, a) ? std::optional(false) : std::nullopt;
}

int64_t wrapped_to(DType dtype, int64_t number) {
  if (dtype == DType::boolean) return number != 0;
  if (!is_integer(dtype)) return number;
  const int spare = 64 - bit_width(dtype);
  const uint64_t raised = static_cast<uint64_t>(number) << spare;
  const bool is_signed = dtype == DType::int8 || dtype == DType::int16 || dtype == DType::int32;
  return is_signed ? static_cast<int64_t>(raised) >> spare : static_cast<int64_t>(raised >> spare);
}

std::optional<double> evaluate_scalar(const Operator& op, const Operands<double>& x) {
  if (!op.scalars.reals || !takes(op.scalars, x.values.size())) return std::nullopt;
  const double result = op.scalars.reals(x);
  const auto is_nan = [](double number) { return std::isnan(number); };
  if (op.has(Trait::disputed_on_nan) && (is_nan(result) || std::ranges::any_of(x.values, is_nan)))
    return std::nullopt;
  return result;
}

std::optional<int64_t> evaluate_scalar(const Operator& op, const Operands<int64_t>& x) {
  if (!op.scalars.integers || !takes(op.scalars, x.values.size())) return std::nullopt;
  const std::optional<int64_t> result = op.scalars.integers(x);
  return result ? std::optional(wrapped_to(x.dtype, *result)) : std::nullopt;
}

std::optional<Dim> evaluate_scalar(const Operator& op, const Operands<Dim>& x,
                                   const SizeOrder& at_most) {
  if (const std::optional<Ints> numbers = to_ints({x.values.begin(), x.values.end()}))
    return evaluate_scalar(op, Operands<int64_t>{x.node, x.dtype, *numbers});
  if (!op.scalars.sizes || !takes(op.scalars, x.values.size())) return std::nullopt;
  return op.scalars.sizes(x, at_most);
}

}  // namespace graft
