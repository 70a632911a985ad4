#include "analysis/contents.h"

#include <algorithm>
#include <numeric>

#include "ir/symbolic.h"
#include "ops/evaluate.h"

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

std::optional<Dim> at_most(const Dim& a, const Dim& b) {
  if (proved_at_most(a, b)) return 1;
  return proved_at_most(b + 1, a) ? std::optional<Dim>(0) : std::nullopt;
}

std::optional<Dim> apply(const Node& node, const std::vector<Dim>& x, DType dtype) {
  if (x.size() == 1) {
    if (node.is("Cast") && dtype == DType::boolean)
      return x[0].value() ? std::optional<Dim>(x[0] != 0) : std::nullopt;
    if (node.is("Cast")) return x[0];
    if (node.is("Neg")) return x[0] * -1;
  } else if (x.size() == 2) {
    if (node.is("Add")) return x[0] + x[1];
    if (node.is("Sub")) return x[0] - x[1];
    if (node.is("Mul")) return x[0] * x[1];
    if (node.is("Min")) return min(x[0], x[1]);
    if (node.is("Max")) return max(x[0], x[1]);
    if (node.is("Equal") && equal(x[0], x[1]) != Truth::unknown)
      return equal(x[0], x[1]) == Truth::yes;
    if (node.is("Less")) return at_most(x[0] + 1, x[1]);
    if (node.is("LessOrEqual")) return at_most(x[0], x[1]);
    if (node.is("Greater")) return at_most(x[1] + 1, x[0]);
    if (node.is("GreaterOrEqual")) return at_most(x[1], x[0]);
    // Div truncates, which is the floor only when nothing is negative.
    if (proved_at_most(0, x[0]) && proved_at_most(0, x[1]) && x[1] != 0) {
      if (node.is("Div")) return floor_div(x[0], x[1]);
      if (node.is("Mod")) return x[0] - floor_div(x[0], x[1]) * x[1];
    }
  } else if (x.size() == 3 && node.is("Where") && x[0].value()) {
    return x[0] != 0 ? x[1] : x[2];
  }
  return std::nullopt;
}

Contents elementwise(const NodeFacts& view, const Type& type) {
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
    const std::optional<Dim> element = apply(view.node, x, type.dtype);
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
  if (node.is("ReduceProd") && view.input(0).contents && product(*outputs[0].shape) == 1)
    return Shape{product(*view.input(0).contents)};
  if (only_reshapes(node) || node.is("Concat") || node.is("Gather") || node.is("Slice") ||
      node.is("Split") || node.is("Expand") || node.is("Transpose"))
    return moved(view, outputs, slot);
  return elementwise(view, outputs[slot]);
}

}  // namespace graft
