// Elementwise operators on constants. Integers are exact; floats are computed in double and
// rounded once.
#include <algorithm>

#include "graft/recipes.h"
#include "ops/evaluate.h"
#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

// Each input is held in memory along with an offset for each element of the result.
constexpr double kStepsForEachOperand = 8;

template <class Number>
std::vector<Number> each_result(const Call& call) {
  const Ints shape = call.shape();
  call.require_affordable(extent_of(shape) * static_cast<double>(call.view.inputs.size()) *
                          kStepsForEachOperand);
  std::vector<std::vector<Number>> inputs;
  std::vector<Offsets> offsets;
  for (size_t slot = 0; slot < call.view.inputs.size(); ++slot) {
    if (!call.node.input(slot)) continue;
    inputs.push_back(call.numbers<Number>(slot));
    offsets.push_back(required(broadcast_offsets(call.input(slot).shape(), shape)));
  }
  std::vector<Number> operands(inputs.size());
  std::vector<Number> results(offsets[0].size());
  for (size_t i = 0; i < results.size(); ++i) {
    for (size_t slot = 0; slot < inputs.size(); ++slot)
      operands[slot] = inputs[slot][offsets[slot][i]];
    results[i] =
        required(evaluate_scalar(call.op, Operands<Number>{call.node, call.type.dtype, operands}));
  }
  return results;
}

Tensor arithmetic_recipe(const Call& call, recipes::Binary operation) {
  require(recipes::can_apply(operation, call.type.dtype));
  const Ints shape = call.shape();
  for (const size_t slot : {0, 1}) {
    const Ints& own = call.input(slot).shape();
    const auto spreads = [](int64_t from, int64_t to) { return from == 1 || from == to; };
    require(own.size() <= shape.size() &&
            std::equal(own.rbegin(), own.rend(), shape.rbegin(), spreads));
  }
  return recipes::apply(operation, call.input(0), call.input(1));
}

Tensor unary_recipe(const Call& call, recipes::Unary operation) {
  require(recipes::can_apply(operation, call.type.dtype));
  return recipes::apply(operation, call.input(0));
}

}  // namespace

Tensor each_element(const Call& call) {
  const bool has_floats = std::ranges::any_of(
      call.view.inputs, [](const Facts* input) { return input && is_float(input->type.dtype); });
  // Integers that take this way, as in a Pow, must come out whole and exact.
  if (has_floats || !call.op.scalars.integers) return call.result(each_result<double>(call));
  return Tensor::from_ints(call.type.dtype, call.shape(), each_result<int64_t>(call));
}

Tensor clip(const Call& call) {
  call.require_flat_parameters();
  for (const size_t bound : {1, 2})
    require(!call.node.input(bound) || call.input(bound).size() == 1);
  return each_element(call);
}

Tensor cast_recipe(const Call& call) {
  using Rounding = recipes::CastOptions::Rounding;
  recipes::CastOptions options{.saturate = call.node.int_or("saturate", 1) != 0};
  const std::string_view mode = call.node.string_or("round_mode", "up");
  require(mode == "up" || mode == "down" || mode == "nearest");
  if (mode != "up") options.round_mode = mode == "down" ? Rounding::down : Rounding::nearest;
  require(recipes::cast_is_defined(call.input(0), call.type.dtype));
  return recipes::cast(call.input(0), call.type.dtype, options);
}

Tensor cast_now(const Call& call) { return held(cast_recipe(call)); }

Tensor bit_cast(const Call& call) {
  const Tensor& source = call.input(0);
  // Not every byte is a boolean.
  require(bit_width(source.dtype()) == bit_width(call.type.dtype) &&
          call.type.dtype != DType::boolean);
  return {call.type.dtype, source.shape(), held(source).storage()};
}

Tensor add_recipe(const Call& call) { return arithmetic_recipe(call, recipes::Binary::add); }
Tensor sub_recipe(const Call& call) { return arithmetic_recipe(call, recipes::Binary::subtract); }
Tensor mul_recipe(const Call& call) { return arithmetic_recipe(call, recipes::Binary::multiply); }
Tensor div_recipe(const Call& call) { return arithmetic_recipe(call, recipes::Binary::divide); }
Tensor sqrt_recipe(const Call& call) { return unary_recipe(call, recipes::Unary::square_root); }
Tensor reciprocal_recipe(const Call& call) {
  return unary_recipe(call, recipes::Unary::reciprocal);
}

Tensor square_recipe(const Call& call) {
  const Tensor& base = call.input(0);
  require(is_float(base.dtype()) && call.shape() == base.shape() && call.input(1).size() == 1 &&
          call.numbers<double>(1).front() == 2);
  return recipes::apply(recipes::Binary::multiply, base, base);
}

}  // namespace graft::evaluators
