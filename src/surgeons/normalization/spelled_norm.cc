#include "surgeons/normalization/spelled_norm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

bool averages(const Node& node) { return node.is("ReduceMean") || node.is("GlobalAveragePool"); }

// A value that is `factor * variance^power`, but for epsilon.
struct Spread {
  const Value* value;
  double factor = 1;
  double power = 1;
};

// Goes from the reduction of squares back to x, and then forwards to the results.
class NormFinder {
 public:
  NormFinder(Analysis& analysis, const Node& variance)
      : analysis_(analysis), norm_{.variance = &variance}, spread_{variance.output()} {}

  std::optional<SpelledNorm> find() {
    const Node& variance = *norm_.variance;
    if (!find_input() || (!averages(variance) && analysis_.constant(norm_.x))) return std::nullopt;
    spread_.value = take_result_of(variance);
    if (variance.is("ReduceL2")) spread_.power = 0.5;
    spread_.factor = std::pow(terms_in(variance), spread_.power);
    if (!norm_.mean && spread_.power == 1) subtract_squared_mean();
    if (!add_epsilon()) raise_to_floor();
    read_endings();
    if (norm_.endings.empty() && norm_.mean) read_endings_with_second_mean();
    if (norm_.endings.empty() && !leads_to_division()) return std::nullopt;
    return std::move(norm_);
  }

 private:
  using Terms = decltype(Formula::terms);

  // A reduction's result over the mean of what it reduces. NaN if that is unknown.
  double terms_in(const Node& reduction) const {
    if (averages(reduction)) return 1;
    const auto axes = axes_reduced_by(analysis_, reduction);
    if (!axes) return NAN;
    Dim count = 1;
    for (const size_t axis : *axes) count = count * (*analysis_.shape(reduction.input(0)))[axis];
    return count.value() > 0 ? static_cast<double>(*count.value()) : NAN;
  }

  // A constant such as 1/n is rounded, and a coefficient may hold two of them.
  bool is_one(double number, const Value* computed) const {
    const DType dtype = analysis_.dtype(computed);
    return number == 1 || (is_float(dtype) && std::abs(number - 1) <= 2 * epsilon_of(dtype));
  }

  const Node* as_mean(const Value* value) const {
    const Node* node = value->producer();
    if (node && only_reshapes(*node) && node->input(0)) node = node->input(0)->producer();
    if (!node || !(averages(*node) || node->is("ReduceSum")) || !node->input(0) ||
        node == norm_.variance || &node->graph() != &norm_.variance->graph())
      return nullptr;
    return value == node->output() || value == with_axes_kept(analysis_, *node) ? node : nullptr;
  }

  const Value* take_result_of(const Node& reduction) {
    const Value* kept = with_axes_kept(analysis_, reduction);
    if (kept && kept != reduction.output()) take({.nodes = {kept->producer()}});
    return kept ? kept : reduction.output();
  }

  void take_mean(const Node& mean) {
    norm_.mean = &mean;
    mean_ = take_result_of(mean);
  }

  void read_endings() {
    for (const Value* result : arithmetic_results(spread_.value))
      if (auto ending = read_ending(result)) norm_.endings.push_back(*std::move(ending));
  }

  // torch's var takes a mean of its own, beside the one that centres the numerator.
  void read_endings_with_second_mean() {
    const Node& first = *norm_.mean;
    const auto axes = axes_reduced_by(analysis_, first);
    const auto is_twin = [&](const Use& use) {
      return use.node != &first && use.slot == 0 && use.node->output() &&
             as_mean(use.node->output()) == use.node &&
             axes_reduced_by(analysis_, *use.node) == axes;
    };
    const auto twin = std::ranges::find_if(first.input(0)->uses(), is_twin);
    if (!axes || !with_axes_kept(analysis_, first) || twin == first.input(0)->uses().end()) return;
    take({.nodes = {&first}});
    take_mean(*twin->node);
    read_endings();
  }

  // Whether `coefficient` times the reduction is minus the mean.
  bool subtracts_mean(double coefficient, const Node& mean) const {
    return averages(mean) ? coefficient == -1
                          : is_one(-coefficient * terms_in(mean), mean.output());
  }

  void take(const Formula& formula) {
    std::ranges::copy(formula.nodes, std::back_inserter(norm_.steps.nodes));
    std::ranges::copy(formula.numbers, std::back_inserter(norm_.steps.numbers));
  }

  // The centred square is looked for first, since it is also the plain square of x - mean.
  bool find_input() {
    const Node& variance = *norm_.variance;
    const Value* operand = variance.input(0);
    const double degree = variance.is("ReduceL2") || variance.is("ReduceSumSquare") ? 1 : 2;
    const Inputs sources = arithmetic_sources(operand);
    for (const Value* mean : sources) {
      if (!as_mean(mean)) continue;
      const Value* x = before_widening(analysis_, as_mean(mean)->input(0));
      const Formula formula = formula_of(analysis_, operand, {x, mean});
      const Monomial mixed = degree == 1 ? Monomial{{mean, 1}} : Monomial{{x, 1}, {mean, 1}};
      const double k = formula.coefficient(mixed) / degree;
      const Terms expected = degree == 1
                                 ? Terms{{{{x, 1}}, 1}, {mixed, k}}
                                 : Terms{{{{x, 2}}, 1}, {mixed, 2 * k}, {{{mean, 2}}, k * k}};
      if (formula.terms != expected || !subtracts_mean(k, *as_mean(mean))) continue;
      norm_.x = x;
      take_mean(*as_mean(mean));
      take(formula);
      return true;
    }
    return std::ranges::any_of(sources, [&](const Value* source) {
      const Value* x = norm_.x = before_widening(analysis_, source);
      const Formula formula = formula_of(analysis_, operand, {x});
      if (formula.terms != Terms{{{{x, degree}}, 1}}) return false;
      take(formula);
      return true;
    });
  }

  // E[x²] - E[x]², and the floor at 0 that only makes up for its rounding.
  void subtract_squared_mean() {
    const Value* squares = spread_.value;
    for (const Value* difference : arithmetic_results(squares)) {
      for (const Value* mean : arithmetic_sources(difference)) {
        if (!as_mean(mean) || before_widening(analysis_, as_mean(mean)->input(0)) != norm_.x)
          continue;
        const Formula formula = formula_of(analysis_, difference, {squares, mean});
        const double factor = formula.coefficient({{squares, 1}}) * spread_.factor;
        const double taken =
            -formula.coefficient({{mean, 2}}) * std::pow(terms_in(*as_mean(mean)), 2);
        const bool counts_terms = !averages(*norm_.variance) || !averages(*as_mean(mean));
        if (formula.terms.size() != 2 || !(factor > 0) ||
            !(taken == factor || (counts_terms && is_one(taken / factor, difference))))
          continue;
        take_mean(*as_mean(mean));
        spread_ = {difference, factor};
        take(formula);
        if (const auto floor = floor_under(difference); floor && floor->lowest == 0) pass(*floor);
        return;
      }
    }
  }

  struct Floor {
    const Node* node;
    const Value* bound;
    double lowest;
  };

  std::optional<Floor> floor_under(const Value* value) const {
    const Node* node = sole_reader(value);
    if (!node || !node->output() || has_attribute_references(*node)) return std::nullopt;
    if (node->is("Relu")) return Floor{node, nullptr, 0};
    const bool clips = node->is("Clip") && node->input(0) == value && !node->input(2);
    if (const auto* lowest = node->find<float>("min"); clips && lowest && !node->attribute("max"))
      return Floor{node, nullptr, *lowest};
    if (!clips && !(node->is("Max") && node->input_count() == 2)) return std::nullopt;
    const Value* bound = other_operand(*node, value);
    const std::optional<double> lowest = analysis_.scalar(bound);
    return lowest ? std::optional(Floor{node, bound, *lowest}) : std::nullopt;
  }

  void pass(const Floor& floor) {
    take({.nodes = {floor.node}, .numbers = floor.bound ? Inputs{floor.bound} : Inputs()});
    spread_.value = floor.node->output();
  }

  // Finds the variance or its root among the terms of `value`.
  std::optional<Spread> spread_in(const Value* value, const Formula& formula) const {
    for (const double power : {1.0, 0.5}) {
      const double exponent = power / spread_.power;
      const double coefficient = formula.coefficient({{spread_.value, exponent}});
      if (coefficient > 0)
        return Spread{value, coefficient * std::pow(spread_.factor, exponent), power};
    }
    return std::nullopt;
  }

  void set_epsilon(SpelledNorm::Guard guard, double number) {
    norm_.guard = guard;
    norm_.epsilon = number < 0 ? number : std::pow(number / spread_.factor, 1 / spread_.power);
  }

  // There may be none: a small epsilon is 0 in float16.
  bool add_epsilon() {
    using enum SpelledNorm::Guard;
    for (const Value* value : arithmetic_results(spread_.value)) {
      const Formula formula = formula_of(analysis_, value, {spread_.value}, spread_.value);
      const std::optional<Spread> padded = spread_in(value, formula);
      if (formula.terms.size() != 2 || !padded) continue;
      spread_ = *padded;
      take(formula);
      set_epsilon(spread_.power == 1 ? added_to_variance : added_to_root,
                  formula.terms.contains({}) ? formula.coefficient({}) : NAN);
      return true;
    }
    return false;
  }

  void raise_to_floor() {
    for (const Value* value : arithmetic_results(spread_.value)) {
      const std::optional<Floor> floor = floor_under(value);
      if (!floor) continue;
      const Formula formula = formula_of(analysis_, value, {spread_.value}, spread_.value);
      const std::optional<Spread> bounded = spread_in(value, formula);
      if (formula.terms.size() != 1 || !bounded) continue;
      spread_ = *bounded;
      take(formula);
      pass(*floor);
      set_epsilon(SpelledNorm::Guard::floor, floor->lowest);
      break;
    }
    // torch's normalize repeats the divisor before it divides.
    const Node* expand = sole_reader(spread_.value);
    const Shape* whole = analysis_.shape(norm_.x);
    if (!expand || !expand->is("Expand") || !whole ||
        analysis_.type(expand->output()).shape != *whole)
      return;
    take({.nodes = {expand}});
    spread_.value = expand->output();
  }

  std::optional<SpelledNorm::Ending> read_ending(const Value* result) const {
    const Value* divisor = spread_.value;
    const Value* mean = mean_;
    Inputs variables = {norm_.x, divisor};
    if (mean) variables.push_back(mean);
    SpelledNorm::Ending ending{result, formula_of(analysis_, result, variables, divisor), {}, {}};

    // Whatever else occurs must be the scale or the bias. The comparison below settles it.
    for (const auto& [monomial, coefficient] : ending.formula.terms)
      for (const auto& [factor, exponent] : monomial)
        if (!std::ranges::count(variables, factor))
          (monomial.contains(divisor) ? ending.scale : ending.bias) = factor;

    const double exponent = -0.5 / spread_.power;
    const auto divided = [&](const Value* numerator) {
      Monomial term = {{numerator, 1}, {divisor, exponent}};
      if (ending.scale) term[ending.scale] = 1;
      return term;
    };
    const double of_x = ending.formula.coefficient(divided(norm_.x));
    Terms expected = {{divided(norm_.x), of_x}};
    if (mean) {
      const double of_mean = expected[divided(mean)] = ending.formula.coefficient(divided(mean));
      if (!subtracts_mean(of_mean / of_x, *norm_.mean)) return std::nullopt;
      if (ending.bias) expected[{{ending.bias, 1}}] = 1;
    }
    ending.gain = of_x * std::pow(spread_.factor, exponent);
    // A factor behind a norm that needs none, such as an attention's scale, is no part of it.
    const bool may_scale = spread_.factor != 1;
    if (may_scale && is_one(ending.gain, divisor)) ending.gain = 1;
    if (ending.formula.terms != expected || !std::isfinite(ending.gain) ||
        (ending.gain != 1 && !may_scale))
      return std::nullopt;
    return ending;
  }

  // Tells a norm of another form from a loss or a distance.
  bool leads_to_division() const {
    constexpr int kMostSteps = 8;
    const Node* node = norm_.variance;
    for (int step = 0; step < kMostSteps; ++step) {
      const Value* value = node->output();
      node = value ? sole_reader(value) : nullptr;
      if (!node ||
          !(has_trait(node->op(), Trait::elementwise) || has_trait(node->op(), Trait::moves_data)))
        break;
      if (node->is("Reciprocal") || (node->is("Div") && node->input(1) == value) ||
          (node->is("Pow") && analysis_.scalar(node->input(1)).value_or(0) < 0))
        return true;
    }
    return false;
  }

  Analysis& analysis_;
  SpelledNorm norm_;
  Spread spread_;
  /// What the numerator subtracts.
  const Value* mean_ = nullptr;
};

}  // namespace

std::vector<OpId> variance_operators() {
  return {"GlobalAveragePool", "ReduceL2", "ReduceMean", "ReduceSum", "ReduceSumSquare"};
}

std::optional<std::vector<size_t>> axes_reduced_by(Analysis& analysis, const Node& reduction) {
  const NodeFacts view = analysis.of(reduction);
  if (has_attribute_references(reduction) || !view.shape(0)) return std::nullopt;
  if (!reduction.is("GlobalAveragePool")) return view.reduced_axes();
  std::vector<size_t> axes(std::max<size_t>(view.shape(0)->size(), 2) - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return axes;
}

const Value* with_axes_kept(Analysis& analysis, const Node& reduction) {
  if (reduction.int_or("keepdims", 1) != 0) return reduction.output();
  const Node* reshape = sole_reader(reduction.output());
  const auto axes = axes_reduced_by(analysis, reduction);
  if (!reshape || !only_reshapes(*reshape) || !axes) return nullptr;
  Shape kept = *analysis.shape(reduction.input(0));
  for (const size_t axis : *axes) kept[axis] = 1;
  return analysis.type(reshape->output()).shape == kept ? reshape->output() : nullptr;
}

std::optional<SpelledNorm> find_spelled_norm(Analysis& analysis, const Node& variance) {
  if (!variance.input(0) || !variance.output()) return std::nullopt;
  return NormFinder(analysis, variance).find();
}

}  // namespace graft
