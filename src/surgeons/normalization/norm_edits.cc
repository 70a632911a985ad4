#include "surgeons/normalization/norm_edits.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "ir/symbolic.h"
#include "rewrite/build.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

// The most elements of a scale or bias that are made or converted in memory.
constexpr int64_t kLargestParameter = 1 << 20;
// Activations can be expected to have a larger root mean square than this.
constexpr double kSmallActivation = 0.02;

// Above this root mean square, it changes a result by less than a millionth where epsilon goes.
double size_that_hides_epsilon(const SpelledNorm& norm) {
  using enum SpelledNorm::Guard;
  if (norm.guard == added_to_variance) return 0;
  return std::sqrt(norm.epsilon) * (norm.guard == added_to_root ? 1e6 : 1e3);
}

Outcome prove_epsilon(Match& m, const SpelledNorm& norm, const SpelledNorm::Ending& ending) {
  if (!(norm.epsilon >= 0 && norm.epsilon <= 1))
    return m.decline("epsilon", "one constant from 0 to 1 must be added to the variance {}",
                     norm.variance->output());
  // Without a learnt scale this is no layer, and one node less is not worth an assumption.
  const double size = size_that_hides_epsilon(norm);
  if (size == 0 || (size <= kSmallActivation && ending.scale)) return Outcome::ok();
  return m.decline(
      "epsilon", "the operator adds epsilon to the variance, and the graph {}",
      norm.guard == SpelledNorm::Guard::floor ? "makes it a floor" : "adds it to the root");
}

}  // namespace

Outcome prove_trailing_axes(Match& m, const Node& reduction, size_t& count) {
  const auto axes = axes_reduced_by(m.analysis(), reduction);
  if (!axes)
    return m.decline("unproven", "which axes of {} are reduced by {} is unknown",
                     m.describe(reduction.input(0)), reduction);
  if (!with_axes_kept(m.analysis(), reduction))
    return m.decline("keepdims", "{} drops its axes, so its result broadcasts along others",
                     reduction);
  count = axes->size();
  if (count > 0 && axes->front() + count == m.shape(reduction.input(0))->size())
    return Outcome::ok();
  return m.decline("axis", "{} does not reduce the last axes of {}", reduction,
                   m.describe(reduction.input(0)));
}

Outcome prove_normalized_shape(Match& m, const SpelledNorm& norm, Shape& normalized) {
  size_t count = 0;
  GRAFT_TRY(prove_trailing_axes(m, *norm.variance, count));
  if (size_t of_mean = 0; norm.mean) {
    GRAFT_TRY(prove_trailing_axes(m, *norm.mean, of_mean));
    if (of_mean != count)
      return m.decline("axis", "{} and {} reduce different axes", *norm.mean, *norm.variance);
  }
  GRAFT_TRY(m.prove_shape(norm.x, "[..., _]"));
  const Shape& whole = *m.shape(norm.x);
  normalized.assign(whole.end() - static_cast<ptrdiff_t>(std::min(count, whole.size())),
                    whole.end());
  return Outcome::ok();
}

raising::Region region_of(const SpelledNorm& norm, const SpelledNorm::Ending& ending) {
  raising::Region region(norm.x, ending.result);
  if (norm.mean) region.add(*norm.mean);
  region.add(*norm.variance);
  region.add(norm.steps);
  region.add(ending.formula);
  return region;
}

Outcome prove_fusible(Match& m, const SpelledNorm& norm, const SpelledNorm::Ending& ending,
                      float& epsilon) {
  GRAFT_TRY(prove_epsilon(m, norm, ending));
  // One that vanished in float would turn a row of zeros into NaN.
  epsilon = norm.epsilon == 0 ? 0 : std::max(static_cast<float>(norm.epsilon), FLT_MIN);
  const raising::Region region = region_of(norm, ending);
  GRAFT_TRY(region.prove_replaceable(m));
  // The operators keep their statistics in float, which is ample only for a 16-bit result.
  if (bit_width(m.dtype(ending.result)) > 16)
    for (const Node* node : region.nodes())
      GRAFT_TRY(m.prove_dtype(node->output(), {DType::float32, DType::float16, DType::bfloat16}));
  return Outcome::ok();
}

void assume_epsilon_is_lost(Edit& edit, const SpelledNorm& norm) {
  if (const double size = size_that_hides_epsilon(norm); size > 0)
    edit.assume("norm-size", text("what a norm takes is all zeros, or has a root mean square above "
                                  "{:.1g}",
                                  size));
}

Outcome NormParameters::stage_filled(double number, const Value*& staged) const {
  const std::optional<int64_t> count = product(stored_).value();
  if (!(count > 0) || count > kLargestParameter)
    return m_.decline("unproven", "a scale of ones for {} needs a fixed size up to {}, not {}",
                      m_.describe(x_), kLargestParameter, stored_);
  const std::vector<double> numbers(static_cast<size_t>(*count), number);
  staged = edit_.constant(Tensor::from_reals(dtype_, *to_ints(stored_), numbers),
                          number == 0 ? "zeros" : (number == 1 ? "ones" : "scale"));
  return Outcome::ok();
}

Outcome NormParameters::stage(const Value* given, double factor, const Value*& staged) const {
  if (!given) return stage_filled(factor, staged);
  GRAFT_TRY(m_.prove_broadcasts_into(given, x_));
  Shape shape = *m_.shape(given);
  Ints spare;
  for (; shape.size() > spelled_.size() && shape[0] == 1; shape.erase(shape.begin()))
    spare.push_back(std::ssize(spare));
  if (equal(shape, spelled_) != Truth::yes)
    return m_.decline("shape-mismatch", "{} must have the shape {}", m_.describe(given), spelled_);
  for (size_t axis = spare.size() + stored_.size(); axis < m_.shape(given)->size(); ++axis)
    spare.push_back(static_cast<int64_t>(axis));

  const Value* value = m_.dtype(given) == dtype_ ? given : before_widening(m_.analysis(), given);
  const Tensor* tensor = m_.constant(given);
  if (m_.dtype(value) == dtype_ && (!tensor || (spare.empty() && factor == 1))) {
    staged = build::squeeze(edit_, value, spare);
    if (factor != 1) staged = edit_.op("Mul", {staged, edit_.scalar(dtype_, factor)});
    return Outcome::ok();
  }
  // A float16 model may keep 1 + w in float. Rounding it costs what rounding the result does.
  const bool is_small = tensor && tensor->size() <= kLargestParameter;
  std::vector<double> numbers = is_small ? tensor->reals() : std::vector<double>();
  for (double& number : numbers) number *= factor;
  const auto fits = [&](double number) { return std::abs(number) <= largest_finite(dtype_); };
  if (!is_small || !std::ranges::all_of(numbers, fits))
    return m_.decline("dtype", "{} does not fit {}", m_.describe(given), dtype_);
  staged = edit_.constant(Tensor::from_reals(dtype_, *to_ints(stored_), numbers), given->name);
  return Outcome::ok();
}

}  // namespace graft::surgeons
