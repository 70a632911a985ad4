// Operators that make a constant from sizes.
#include <cmath>

#include "ops/evaluators.h"
#include "tensor/numbers.h"

namespace graft::evaluators {
namespace {

Tensor integer_range(const Call& call) {
  const int64_t start = call.integer(0);
  const int64_t limit = call.integer(1);
  const int64_t delta = call.integer(2);
  require(delta != 0);
  Ints steps;
  for (int64_t next = start; delta > 0 ? next < limit : next > limit; next = plus(next, delta)) {
    steps.push_back(next);
    require(std::ssize(steps) <= call.size_limit);
  }
  return Tensor::from_ints(call.type.dtype, {std::ssize(steps)}, steps);
}

// ONNX multiplies the step and ONNX Runtime adds it up, so a range is taken only if both agree.
Tensor real_range(const Call& call) {
  const DType dtype = call.type.dtype;
  const double start = call.numbers<double>(0)[0];
  const double span = call.numbers<double>(1)[0] - start;
  const double delta = call.numbers<double>(2)[0];
  const double count = std::ceil(span / delta);
  require(std::isfinite(count) && std::isfinite(delta) &&
          count <= static_cast<double>(call.size_limit));
  require(count == std::ceil(round_to(dtype, span) / delta) &&
          count == std::ceil(round_to(dtype, round_to(dtype, span) / delta)));
  std::vector<double> steps(static_cast<size_t>(std::max(count, 0.0)));
  for (size_t i = 0; i < steps.size(); ++i) {
    steps[i] = round_to(dtype, start + static_cast<double>(i) * delta);
    require(i == 0 || steps[i] == round_to(dtype, steps[i - 1] + delta));
  }
  return Tensor::from_reals(dtype, {std::ssize(steps)}, steps);
}

}  // namespace

Tensor constant_of_shape(const Call& call) {
  const Ints shape = call.shape();
  const auto* fill = call.node.find<Tensor>("value");
  if (!fill) return Tensor::zeros(DType::float32, shape);
  require(fill->size() == 1 && is_numeric(fill->dtype()));
  return pick(*fill, strided_offsets(shape, Ints(shape.size(), 0)), shape);
}

Tensor eye_like(const Call& call) {
  const Ints shape = call.shape();
  require(shape.size() == 2);
  const int64_t diagonal = call.node.int_or("k", 0);
  Ints elements;
  for (int64_t row = 0; row < shape[0]; ++row)
    for (int64_t column = 0; column < shape[1]; ++column)
      elements.push_back(column - row == diagonal);
  return call.result(elements);
}

Tensor range(const Call& call) {
  for (const size_t slot : {0, 1, 2})
    require(call.input(slot).size() == 1 && call.input(slot).shape().size() <= 1);
  return is_float(call.type.dtype) ? real_range(call) : integer_range(call);
}

}  // namespace graft::evaluators
