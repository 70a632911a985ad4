#include "ops/evaluate.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ops/call.h"
#include "ops/schema.h"
#include "tensor/storage.h"

namespace graft {
namespace {

using evaluators::require;
using Results = std::optional<std::vector<Tensor>>;

// Reading a recipe recurses through those beneath it.
constexpr int kDeepestRecipe = 8;
constexpr int64_t kSmallEnoughToHold = 256;
// Finding an element takes a step for each axis.
constexpr size_t kMostAxes = 64;

// The second input of a CastLike gives only its type.
size_t count_of_read_inputs(const NodeFacts& view) {
  return view.node.is("CastLike") ? 1 : view.inputs.size();
}

// Null unless every input that the node reads is a constant.
const Operator* operator_on_constants(const NodeFacts& view) {
  if (!view.constant(0) || view.opset() < 7) return nullptr;
  for (size_t slot = 0; slot < count_of_read_inputs(view); ++slot) {
    const Tensor* input = view.constant(slot);
    if (view.inputs[slot] && (!input || input->storage()->depth() >= kDeepestRecipe))
      return nullptr;
  }
  return find_operator(view.node.op());
}

bool is_within_limit(const NodeFacts& view, const Operator& op, const std::vector<Type>& outputs,
                     int64_t size_limit) {
  const auto fits = [&](const Ints& shape) {
    return shape.size() <= kMostAxes &&
           evaluators::extent_of(shape) <= static_cast<double>(size_limit);
  };
  for (size_t slot = 0; slot < count_of_read_inputs(view); ++slot) {
    const Tensor* input = view.constant(slot);
    // Of the data that is moved, only what is taken is read.
    const bool is_picked_from = slot == 0 && op.has(Trait::moves_data) && input->size() > 0;
    if (input && (is_picked_from ? input->shape().size() > kMostAxes : !fits(input->shape())))
      return false;
  }
  return std::ranges::all_of(outputs, [&](const Type& type) {
    const std::optional<Ints> shape = type.shape ? to_ints(*type.shape) : std::nullopt;
    return !shape || fits(*shape);
  });
}

Results results_of(Operator::Evaluator evaluator, const NodeFacts& view, const Operator& op,
                   const std::vector<Type>& outputs, int64_t size_limit) {
  std::vector<Tensor> results;
  try {
    for (const Type& type : outputs) {
      const Tensor result = evaluator({view, view.node, op, results.size(), type, size_limit});
      require(!type.shape || equal(*type.shape, to_shape(result.shape())) != Truth::no);
      const bool hold = result.size() <= kSmallEnoughToHold && result.storage()->depth() > 0;
      results.push_back(hold ? evaluators::held(result) : result);
    }
  } catch (const evaluators::NotEvaluated&) {
    return std::nullopt;
  }
  return results;
}

}  // namespace

std::optional<std::vector<size_t>> broadcast_offsets(const Ints& from, const Ints& to) {
  if (from.size() > to.size()) return std::nullopt;
  const size_t added = to.size() - from.size();
  Ints strides = evaluators::strides_of(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != to[added + axis]) return std::nullopt;
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), added, 0);
  return evaluators::strided_offsets(to, strides);
}

std::optional<Tensor> constant_attribute(const Node& node) {
  if (const auto* tensor = node.find<Tensor>("value")) return *tensor;
  if (const auto* one = node.find<int64_t>("value_int"))
    return Tensor::from_ints(DType::int64, {}, {*one});
  if (const auto* one = node.find<float>("value_float"))
    return Tensor::from_reals(DType::float32, {}, {*one});
  if (const auto* list = node.find<Ints>("value_ints"))
    return Tensor::from_ints(DType::int64, {std::ssize(*list)}, *list);
  if (const auto* list = node.find<std::vector<float>>("value_floats"))
    return Tensor::from_reals(DType::float32, {std::ssize(*list)}, {list->begin(), list->end()});
  return std::nullopt;
}

std::optional<std::pair<size_t, size_t>> axes_of_shape_op(const NodeFacts& view) {
  if (!view.shape(0)) return std::nullopt;
  const int64_t rank = std::ssize(*view.shape(0));
  const auto clamped = [&](int64_t axis) {
    return static_cast<size_t>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const size_t first = clamped(view.node.int_or("start", 0));
  return std::pair(first, std::max(first, clamped(view.node.int_or("end", rank))));
}

Results evaluate(const NodeFacts& view, const std::vector<Type>& outputs, int64_t size_limit) {
  if (view.node.is("Constant") && outputs.size() == 1) {
    auto tensor = constant_attribute(view.node);
    return tensor ? std::optional(std::vector{*std::move(tensor)}) : std::nullopt;
  }
  const Operator* op = operator_on_constants(view);
  if (!op) return std::nullopt;
  if (op->recipe && op->has(Trait::moves_data))
    if (Results results = results_of(op->recipe, view, *op, outputs, 0)) return results;
  if (!op->compute || !is_within_limit(view, *op, outputs, size_limit) || schema_violation(view))
    return std::nullopt;
  return results_of(op->compute, view, *op, outputs, size_limit);
}

Results evaluate_as_recipes(const NodeFacts& view, const std::vector<Type>& outputs) {
  const Operator* op = operator_on_constants(view);
  if (!op || !op->recipe || (!op->has(Trait::moves_data) && schema_violation(view)))
    return std::nullopt;
  return results_of(op->recipe, view, *op, outputs, 0);
}

}  // namespace graft
