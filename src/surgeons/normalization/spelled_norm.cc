#include "surgeons/normalization/spelled_norm.h"

#include <algorithm>

#include "ir/walk.h"

namespace graft {
namespace {

using Terms = decltype(Formula::terms);

// The centred square is looked for first, since it is also the plain square of x - mean.
bool find_square(Analysis& analysis, SpelledNorm& norm) {
  const Value* square = norm.variance->input(0);
  const Inputs sources = arithmetic_sources(square);
  for (const Value* mean : sources) {
    norm.mean = produced_by(mean, "ReduceMean");
    if (!norm.mean || !norm.mean->input(0) || &mean->graph() != &norm.variance->graph()) continue;
    const Value* x = norm.x = before_widening(analysis, norm.mean->input(0));
    norm.square = formula_of(analysis, square, {x, mean});
    if (norm.square.terms == Terms{{{{x, 2}}, 1}, {{{x, 1}, {mean, 1}}, -2}, {{{mean, 2}}, 1}})
      return true;
  }
  norm.mean = nullptr;
  return std::ranges::any_of(sources, [&](const Value* source) {
    const Value* x = norm.x = before_widening(analysis, source);
    norm.square = formula_of(analysis, square, {x});
    return norm.square.terms == Terms{{{{x, 2}}, 1}};
  });
}

// The variance plus something, or else the variance: a small epsilon is 0 in float16.
const Value* find_padded(Analysis& analysis, SpelledNorm& norm) {
  const Value* variance = norm.variance->output();
  for (const Value* value : arithmetic_results(variance)) {
    norm.padded = formula_of(analysis, value, {variance});
    if (norm.padded.terms.size() == 2 && norm.padded.coefficient({{variance, 1}}) == 1)
      return value;
  }
  norm.padded = formula_of(analysis, variance, {variance});
  return variance;
}

std::optional<SpelledNorm::Ending> read_ending(Analysis& analysis, const SpelledNorm& norm,
                                               const Value* padded, const Value* result) {
  const Value* mean = norm.mean ? norm.mean->output() : nullptr;
  Inputs variables = {norm.x, padded};
  if (mean) variables.push_back(mean);
  SpelledNorm::Ending ending{result, formula_of(analysis, result, variables, padded), {}, {}};

  // Whatever else occurs must be the scale or the bias. The comparison below settles it.
  for (const auto& [monomial, coefficient] : ending.formula.terms)
    for (const auto& [factor, exponent] : monomial)
      if (!std::ranges::count(variables, factor))
        (monomial.contains(padded) ? ending.scale : ending.bias) = factor;

  Terms expected;
  for (const auto& [numerator, sign] : {std::pair(norm.x, 1), std::pair(mean, -1)}) {
    if (!numerator) continue;
    Monomial term = {{numerator, 1}, {padded, -0.5}};
    if (ending.scale) term[ending.scale] = 1;
    expected[term] = sign;
  }
  if (mean && ending.bias) expected[{{ending.bias, 1}}] = 1;
  return ending.formula.terms == expected ? std::optional(std::move(ending)) : std::nullopt;
}

}  // namespace

std::optional<SpelledNorm> find_spelled_norm(Analysis& analysis, const Node& variance) {
  if (!variance.is("ReduceMean") || !variance.input(0) || !variance.output()) return std::nullopt;
  SpelledNorm norm{.variance = &variance};
  if (!find_square(analysis, norm)) return std::nullopt;
  const Value* padded = find_padded(analysis, norm);
  for (const Value* result : arithmetic_results(padded))
    if (auto ending = read_ending(analysis, norm, padded, result))
      norm.endings.push_back(*std::move(ending));
  return norm.endings.empty() ? std::nullopt : std::optional(std::move(norm));
}

}  // namespace graft
