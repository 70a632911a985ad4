#include <algorithm>
#include <cmath>

#include "analysis/analysis.h"
#include "ops/runtime_ops.h"
#include "surgeons/lowering/norms.h"
#include "surgeons/lowering/sizes.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

using namespace build;
using namespace lowering;

const Value* unit_length(Edit& edit, const Value* x) {
  return edit.op("LpNormalization", {x}, {{"axis", int64_t{-1}}, {"p", int64_t{2}}});
}

// One more column of sqrt(H*eps) adds epsilon to the mean square.
const Value* unit_length_with_epsilon(Edit& edit, const Norm& norm, double width) {
  const DType wide = norm.dtype == DType::float64 ? norm.dtype : DType::float32;
  const Value* x = cast(edit, norm.x, wide);
  if (norm.epsilon == 0) return unit_length(edit, x);
  const Value* column = edit.scalar(wide, std::sqrt(width * norm.epsilon));
  return slice(edit, unit_length(edit, pad_end(edit, x, -1, edit.ints({1}), column)), -1, 0, -1);
}

void report_losses(Edit& edit, const Norm& norm) {
  // The result grows by sqrt(1 + eps / mean square).
  constexpr double kOnePercent = 0.0201;
  if (norm.epsilon != 0)
    edit.approximate("drops-epsilon",
                     text("an epsilon of {:g} is dropped, which enlarges by over 1% a row whose "
                          "root mean square is below {:.2g}",
                          norm.epsilon, std::sqrt(norm.epsilon / kOnePercent)));
  if (bit_width(norm.dtype) < 32)
    edit.approximate("narrow-sum", text("squares may be summed in {}, not in float", norm.dtype));
}

// A new constant, since others may read the old one. Null if gamma is none, or would overflow.
const Value* rescaled_gamma(Match& m, Edit& edit, const Norm& norm, int64_t width, double factor) {
  const Tensor* gamma = m.constant(norm.gamma);
  if (!gamma || gamma->size() > width) return nullptr;
  std::vector<double> numbers = gamma->reals();
  if (std::ranges::all_of(numbers, [](double number) { return number == 1; }))
    return edit.constant(Tensor::from_reals(norm.result_dtype, {1}, {factor}));
  for (double& number : numbers) {
    number *= factor;
    if (std::abs(number) > largest_finite(norm.result_dtype)) return nullptr;
  }
  return edit.constant(Tensor::from_reals(norm.result_dtype, gamma->shape(), numbers),
                       norm.gamma->name + "_l2");
}

Outcome to_l2_norm(Match& m, Edit& edit) {
  const Node& node = m.root();
  Norm norm{};
  GRAFT_TRY(read_norm(m, edit, norm));
  if (norm.axis != -1)
    return m.decline("axis", "{} normalizes {} axes, and LpNormalization one", node, -norm.axis);
  if (node.output_is_used(1) || node.output_is_used(2))
    return m.decline("extra-output", "the statistics of {} are used", node);
  // A gamma of one element may be broadcast, and so tells nothing.
  std::optional<int64_t> width = static_size(edit, norm.x, -1);
  if (!width && static_size(edit, norm.gamma, -1) > 1) width = static_size(edit, norm.gamma, -1);
  if (!width)
    return m.decline("unproven", "the last size of {} must be a known number",
                     m.describe(node.input(0)));

  if (!m.exact()) report_losses(edit, norm);
  const auto count = static_cast<double>(*width);
  const Value* y =
      m.exact() ? unit_length_with_epsilon(edit, norm, count) : unit_length(edit, norm.x);
  y = cast(edit, y, norm.result_dtype);
  const Value* gamma = rescaled_gamma(m, edit, norm, *width, std::sqrt(count));
  if (!gamma) y = edit.op("Mul", {y, edit.scalar(norm.result_dtype, std::sqrt(count))});
  y = edit.op("Mul", {y, gamma ? gamma : norm.gamma});
  return replace_outputs(
      m, edit, node.is(skip_norm::kRmsNorm) ? Inputs{y, nullptr, nullptr, norm.x} : Inputs{y});
}

}  // namespace

Surgeon simplified_layer_norm_to_l2_norm() {
  return {.name = "SimplifiedLayerNormToL2Norm",
          .summary =
              "Turns an RMS norm into LpNormalization and a Mul, which drops epsilon unless "
              "only exact rewrites are permitted.",
          .declines = {"axis", "extra-output", "malformed", "unproven"},
          .run = lowering_each({{"SimplifiedLayerNormalization", to_l2_norm},
                                {"RMSNormalization", to_l2_norm},
                                {skip_norm::kRmsNorm, to_l2_norm}})};
}

}  // namespace graft::surgeons
