#include "recognition/formula.h"

#include <algorithm>
#include <cmath>

#include "ir/walk.h"
#include "ops/operators.h"
#include "tensor/widening.h"

namespace graft {
namespace {

using Terms = std::map<Monomial, double>;

// An activation or a norm is a dozen nodes. These bounds keep each question of constant cost.
constexpr size_t kMostNeighbours = 24;
constexpr int kMostSteps = 128;
constexpr int kDeepestFormula = 12;
constexpr size_t kMostTerms = 8;
constexpr int kHighestPower = 3;

bool is_copy(const Node& node) {
  return node.is("Cast") || node.is("CastLike") || node.is("Identity");
}

// How many of its inputs are operands of the arithmetic; 0 for any other node.
size_t operand_count(const Node* node) {
  if (!node || !node->input(0) || !node->output() || has_attribute_references(*node)) return 0;
  if (is_copy(*node)) return 1;
  if (!has_trait(node->op(), Trait::algebraic)) return 0;
  if (!has_trait(node->op(), Trait::broadcasts)) return 1;
  return node->input_count() == 2 && node->input(1) ? 2 : 0;
}

Terms number(double value) { return {{Monomial(), value}}; }

Terms sum(Terms a, const Terms& b) {
  for (const auto& [monomial, coefficient] : b) a[monomial] += coefficient;
  return a;
}

Terms product(const Terms& a, const Terms& b) {
  Terms result;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      Monomial both = left;
      for (const auto& [value, exponent] : right) both[value] += exponent;
      result[both] += left_coefficient * right_coefficient;
    }
  }
  return result;
}

class Expansion {
 public:
  Expansion(Analysis& analysis, const Inputs& variables, const Value* nonnegative)
      : analysis_(analysis), variables_(variables), nonnegative_(nonnegative) {}

  Formula run(const Value* value) {
    graph_ = &value->graph();
    formula_.terms = expand(value, 0);
    return std::move(formula_);
  }

 private:
  Terms expand(const Value* value, int depth) {
    const Terms as_it_stands = {{{{value, 1}}, 1}};
    if (std::ranges::count(variables_, value)) return as_it_stands;
    if (const std::optional<double> constant = analysis_.scalar(value)) {
      formula_.numbers.push_back(value);
      return number(*constant);
    }
    if (depth == kDeepestFormula || !may_read_a_variable(value) || ++steps_ > kMostSteps)
      return as_it_stands;

    const size_t node_count = formula_.nodes.size();
    const size_t number_count = formula_.numbers.size();
    const std::optional<Terms> terms = apply(*value->producer(), depth + 1);
    if (terms && terms->size() <= kMostTerms && mentions_a_variable(*terms)) {
      formula_.nodes.push_back(value->producer());
      return *terms;
    }
    formula_.nodes.resize(node_count);
    formula_.numbers.resize(number_count);
    return as_it_stands;
  }

  bool may_read_a_variable(const Value* value) const {
    const Node* node = value->producer();
    if (&value->graph() != graph_ || operand_count(node) == 0 || !is_float(analysis_.dtype(value)))
      return false;
    return std::ranges::any_of(variables_, [&](const Value* variable) {
      return !variable->producer() || &variable->graph() != graph_ ||
             variable->producer()->precedes(*node);
    });
  }

  bool mentions_a_variable(const Terms& terms) const {
    return std::ranges::any_of(terms, [&](const auto& term) {
      return std::ranges::any_of(variables_,
                                 [&](const Value* v) { return term.first.contains(v); });
    });
  }

  std::optional<Terms> apply(const Node& node, int depth) {
    const Terms a = expand(node.input(0), depth);
    if (is_copy(node)) return a;
    if (node.is("Neg")) return product(a, number(-1));
    if (node.is("Sqrt")) return power(a, 0.5);
    if (node.is("Reciprocal")) return power(a, -1);
    const Terms b = expand(node.input(1), depth);
    if (node.is("Mul")) return product(a, b);
    if (node.is("Sub")) return sum(a, product(b, number(-1)));
    if (node.is("Div")) {
      const std::optional<Terms> inverse = power(b, -1);
      return inverse ? std::optional(product(a, *inverse)) : std::nullopt;
    }
    if (node.is("Add") || node.is("Sum")) return sum(a, b);
    if (!node.is("Pow")) return std::nullopt;
    const std::optional<double> exponent = analysis_.scalar(node.input(1));
    return exponent ? power(a, *exponent) : std::nullopt;
  }

  std::optional<Terms> power(const Terms& base, double exponent) const {
    Terms repeated = base;
    for (int count = 1; count <= kHighestPower && count <= exponent; ++count) {
      if (count == exponent) return repeated;
      repeated = product(repeated, base);
    }
    if (base.size() != 1 || !std::isfinite(exponent)) return std::nullopt;
    Monomial monomial = base.begin()->first;
    if (monomial.size() != monomial.count(nonnegative_)) return std::nullopt;
    for (auto& factor : monomial) factor.second *= exponent;
    return Terms{{monomial, std::pow(base.begin()->second, exponent)}};
  }

  Analysis& analysis_;
  const Inputs& variables_;
  const Value* nonnegative_;
  const Graph* graph_ = nullptr;
  Formula formula_;
  int steps_ = 0;
};

void add_neighbour(Inputs& values, const Value* value) {
  if (values.size() < kMostNeighbours && !std::ranges::count(values, value))
    values.push_back(value);
}

}  // namespace

double Formula::coefficient(const Monomial& monomial) const {
  const auto found = terms.find(monomial);
  return found == terms.end() ? 0 : found->second;
}

bool Formula::consists_of(const std::vector<Monomial>& monomials) const {
  return terms.size() == monomials.size() &&
         std::ranges::all_of(monomials, [&](const Monomial& m) { return terms.contains(m); });
}

Formula formula_of(Analysis& analysis, const Value* value, const Inputs& variables,
                   const Value* nonnegative) {
  return Expansion(analysis, variables, nonnegative).run(value);
}

Inputs arithmetic_sources(const Value* value) {
  Inputs values = {value};
  for (size_t done = 0; done < values.size(); ++done) {
    const Node* node = values[done]->producer();
    for (size_t slot = 0; slot < operand_count(node); ++slot)
      add_neighbour(values, node->input(slot));
  }
  return values;
}

Inputs arithmetic_results(const Value* value) {
  Inputs values = {value};
  for (size_t done = 0; done < values.size() && values.size() < kMostNeighbours; ++done)
    for (const Use& use : values[done]->uses())
      if (&use.node->graph() == &value->graph() && use.slot < operand_count(use.node))
        add_neighbour(values, use.node->output());
  std::sort(values.begin() + 1, values.end(),
            [](const Value* a, const Value* b) { return a->producer()->precedes(*b->producer()); });
  return values;
}

const Value* before_widening(Analysis& analysis, const Value* value) {
  for (int step = 0; step < kDeepestFormula; ++step) {
    const Node* node = value->producer();
    if (operand_count(node) == 0 || !is_copy(*node)) break;
    const DType from = analysis.dtype(node->input(0));
    if (!is_float(from) || !holds_every_value(analysis.dtype(value), from)) break;
    value = node->input(0);
  }
  return value;
}

}  // namespace graft
