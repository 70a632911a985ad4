#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analysis/analysis.h"

// Elementwise float arithmetic, multiplied out into a sum of products. Association, operand order,
// `Div` or `Reciprocal`, `Pow` or repeated `Mul`, and casts all leave no trace in it.
namespace graft {

/// A product of values, each to a power. The empty one is 1.
using Monomial = std::map<const Value*, double>;

struct Formula {
  /// The coefficient of each monomial.
  std::map<Monomial, double> terms;
  /// The nodes that compute it from its variables. The last one gives the result.
  std::vector<const Node*> nodes;
  /// The one-element constants that went into the coefficients and powers.
  Inputs numbers;

  /// 0 if there is no such term.
  double coefficient(const Monomial& monomial) const;
  /// Whether these are all of its monomials.
  bool consists_of(const std::vector<Monomial>& monomials) const;
};

/// `value` in terms of `variables`. Whatever else it reads, and is no single number, is a factor as
/// it stands. Roots and reciprocals are taken only of `nonnegative`, which is one of the variables.
Formula formula_of(Analysis& analysis, const Value* value, const Inputs& variables,
                   const Value* nonnegative = nullptr);

/// `value` and the nearest values that such arithmetic computes it from, nearest first.
Inputs arithmetic_sources(const Value* value);

/// `value` and the nearest values that such arithmetic computes from it, in the graph's order.
Inputs arithmetic_results(const Value* value);

/// `value` before the float casts that kept all of its precision.
const Value* before_widening(Analysis& analysis, const Value* value);

}  // namespace graft
