#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>

#include "graft/dim.h"
#include "graft/node.h"

// Elementwise operators on single elements: reals, integers, and sizes with symbols in them.
namespace graft {

struct Operator;

/// One element of each input that the node has. Omitted inputs are left out.
template <class Number>
struct Operands {
  const Node& node;
  /// Of the result.
  DType dtype;
  std::span<const Number> values;

  const Number& operator[](size_t index) const { return values[index]; }
};

/// Answers whether `a <= b`, if it can.
using SizeOrder = std::function<std::optional<bool>(const Dim& a, const Dim& b)>;

/// The `SizeOrder` that answers only what holds for every value of the symbols.
std::optional<bool> proved_order(const Dim& a, const Dim& b);

/// Booleans are the integers 0 and 1. Any of the rules may be missing.
struct ScalarRules {
  static constexpr size_t kOneOrMore = 0;

  size_t operand_count = kOneOrMore;
  double (*reals)(const Operands<double>&) = nullptr;
  std::optional<int64_t> (*integers)(const Operands<int64_t>&) = nullptr;
  std::optional<Dim> (*sizes)(const Operands<Dim>&, const SizeOrder&) = nullptr;
};

/// These give null if the operator has no such rule, or if the result is undefined or disputed.
/// A real result is not yet rounded to its type. An integer has wrapped around as its type does.
std::optional<double> evaluate_scalar(const Operator& op, const Operands<double>& x);
std::optional<int64_t> evaluate_scalar(const Operator& op, const Operands<int64_t>& x);
std::optional<Dim> evaluate_scalar(const Operator& op, const Operands<Dim>& x,
                                   const SizeOrder& at_most = proved_order);

/// `number` as it is after a cast to an integer or boolean type.
int64_t wrapped_to(DType dtype, int64_t number);

}  // namespace graft
