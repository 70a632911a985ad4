#include "analysis/contents.h"

#include <algorithm>
#include <numeric>

#include "ir/symbolic.h"
#include "ops/evaluate.h"
#include "ops/operators.h"

namespace graft {
namespace {

using Contents = std::optional<std::vector<Dim>>;

constexpr int64_t kMostTracked = 64;

// The evaluator moves the numbers of the elements, and the elements follow.
Contents moved(const NodeFacts& view, const std::vector<Type>& outputs, size_t slot) {
  const size_t data_inputs = view.node.is("Concat") ? view.inputs.size() : 1;
  std::vector<Dim> elements;
  std::vector<Facts> numbered(data_inputs);
  NodeFacts stand_in = view;
  for (size_t i = 0; i < data_inputs; ++i) {
    const Contents& given = view.input(i).contents;
    if (!given) return std::nullopt;
    Ints numbers(given->size());
    std::iota(numbers.begin(), numbers.end(), std::ssize(elements));
    elements.insert(elements.end(), given->begin(), given->end());
    numbered[i] = {
        view.input(i).type, {}, Tensor::from_ints(DType::int64, *to_ints(*view.shape(i)), numbers)};
    stand_in.inputs[i] = &numbered[i];
  }
  const auto results = evaluate(stand_in, outputs, kMostTracked);
  if (!results) return std::nullopt;
  std::vector<Dim> result;
  for (const int64_t number : (*results)[slot].ints())
    result.push_back(elements[static_cast<size_t>(number)]);
  return result;
}

std::optional<Dim> element_of(const Operator& op, const Operands<Dim>& x) {
  if (!x.node.is("Cast") || x.values.size() != 1) return evaluate_scalar(op, x);
  if (x[0].value()) return wrapped_to(x.dtype, *x[0].value());
  return x.dtype == DType::boolean ? std::nullopt : std::optional(x[0]);
}

Contents elementwise(const NodeFacts& view, const Operator& op, const Type& type) {
  const Ints shape = *to_ints(*type.shape);
  std::vector<std::vector<Dim>> operands(static_cast<size_t>(*product(*type.shape).value()));
  for (size_t slot = 0; slot < view.inputs.size(); ++slot) {
    const Contents& given = view.input(slot).contents;
    const auto offsets =
        given ? broadcast_offsets(*to_ints(*view.shape(slot)), shape) : std::nullopt;
    if (!offsets) return std::nullopt;
    for (size_t i = 0; i < operands.size(); ++i) operands[i].push_back((*given)[(*offsets)[i]]);
  }
  std::vector<Dim> result;
  for (const std::vector<Dim>& x : operands) {
    const std::optional<Dim> element = element_of(op, {view.node, type.dtype, x});
    if (!element) return std::nullopt;
    result.push_back(*element);
  }
  return result;
}

}  // namespace

bool has_trackable_contents(const Type& type) {
  const bool integral =
      type.dtype == DType::int64 || type.dtype == DType::int32 || type.dtype == DType::boolean;
  if (!integral || !type.shape) return false;
  int64_t count = 1;
  for (const Dim& size : *type.shape) {
    if (!(size.value() >= 0) || size.value() > kMostTracked) return false;
    count *= std::max<int64_t>(*size.value(), 1);
    if (count > kMostTracked) return false;
  }
  return true;
}

Contents infer_contents(const NodeFacts& view, const std::vector<Type>& outputs, size_t slot) {
  const Node& node = view.node;
  if (!has_trackable_contents(outputs[slot]) || view.inputs.empty() || !view.shape(0))
    return std::nullopt;
  const Shape& first = *view.shape(0);
  if (node.is("Shape")) {
    const auto [begin, end] = *axes_of_shape_op(view);
    return Shape(first.data() + begin, first.data() + end);
  }
  if (node.is("Size")) return Shape{product(first)};
  // What the evaluator has declined is not worked out in another way.
  const auto is_constant = [](const Facts* input) { return !input || input->constant; };
  if (std::ranges::all_of(view.inputs, is_constant)) return std::nullopt;
  if (node.is("ReduceProd") && view.input(0).contents && product(*outputs[0].shape) == 1)
    return Shape{product(*view.input(0).contents)};
  const Operator* op = find_operator(node.op());
  if (op && op->has(Trait::moves_data)) return moved(view, outputs, slot);
  return op && op->has(Trait::elementwise) ? elementwise(view, *op, outputs[slot]) : std::nullopt;
}

}  // namespace graft
