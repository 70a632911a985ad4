#include "recognition/pointwise.h"

#include <algorithm>
#include <cmath>

#include "ir/symbolic.h"
#include "ops/operators.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

// Masks are a few dozen nodes deep, and this bounds the recursion.
constexpr int kDeepest = 200;
// A causal table for 4096 positions, in float32.
constexpr uint64_t kLargestTable = 64 << 20;
constexpr size_t kMostRuns = 8;

using Runs = std::vector<std::pair<int64_t, double>>;

// Reads a matrix as a function of row minus column, if it is one. A vector is one column.
std::optional<Runs> runs_along_diagonals(const Tensor& table, int64_t rows, int64_t columns) {
  const std::string bytes = table.bytes();
  const auto width = static_cast<size_t>(bit_width(table.dtype()) / 8);
  const auto cells = [&](int64_t row, int64_t column, int64_t count) {
    return std::string_view(bytes).substr(static_cast<size_t>(row * columns + column) * width,
                                          static_cast<size_t>(count) * width);
  };
  for (int64_t row = 1; row < rows; ++row)
    if (cells(row, 1, columns - 1) != cells(row - 1, 0, columns - 1)) return std::nullopt;
  Runs runs;
  for (int64_t below = 1 - columns; below < rows; ++below) {
    const std::string cell(cells(std::max<int64_t>(below, 0), std::max<int64_t>(-below, 0), 1));
    const double number = Tensor::from_bytes(table.dtype(), {}, cell).reals()[0];
    if (runs.empty() || runs.back().second != number) runs.emplace_back(below, number);
  }
  return runs;
}

// The constant step from each position to the next, if there is one.
std::optional<double> slope_of(const Runs& runs, int64_t positions) {
  if (std::ssize(runs) != positions || positions < 2) return std::nullopt;
  const double step = runs[1].second - runs[0].second;
  for (size_t i = 1; i < runs.size(); ++i)
    if (runs[i].second - runs[i - 1].second != step) return std::nullopt;
  return step;
}

// Whether a number that is made of sizes and positions fits in int32 as long as sizes do by far.
bool is_modest(const Dim& number) {
  constexpr int64_t kLargestOffset = 1 << 30;
  return std::abs(Polynomial::offset(number)) <= kLargestOffset &&
         std::ranges::all_of(Polynomial::terms(number),
                             [](const Term& term) { return std::abs(term.coefficient) <= 16; });
}

}  // namespace

std::optional<bool> Pointwise::is_nonnegative(const Dim& number) {
  if (proved_at_most(0, number)) return true;
  return proved_at_most(number, -1) ? std::optional(false) : std::nullopt;
}

std::optional<Scalar> Pointwise::evaluate(const Element& element) {
  if (depth_ == 0) obstacle_ = nullptr;
  for (auto [known, end] = memory_->equal_range(element.value); known != end; ++known)
    if (known->second.first == element.index) return known->second.second;
  ++depth_;
  std::optional<Scalar> result = depth_ < kDeepest ? compute(element) : std::nullopt;
  --depth_;
  if (result) memory_->insert({element.value, {element.index, *result}});
  if (!result && !obstacle_) obstacle_ = element.value;
  return result;
}

std::optional<Dim> Pointwise::integer(const std::optional<Element>& element) {
  const std::optional<Scalar> scalar = element ? evaluate(*element) : std::nullopt;
  const Dim* number = scalar ? std::get_if<Dim>(&*scalar) : nullptr;
  return number ? std::optional(*number) : std::nullopt;
}

std::optional<Scalar> Pointwise::compute(const Element& element) {
  const Facts& facts = analysis_.facts(element.value);
  if (!facts.type.shape || facts.type.shape->size() != element.index.size()) return std::nullopt;
  if (facts.contents && to_ints(element.index)) {
    Dim offset = 0;
    for (size_t axis = 0; axis < element.index.size(); ++axis)
      offset = offset * (*facts.type.shape)[axis] + element.index[axis];
    if (offset.value() >= 0 && offset.value() < std::ssize(*facts.contents))
      return (*facts.contents)[static_cast<size_t>(*offset.value())];
  }
  if (facts.constant)
    if (auto result = of_constant(element, *facts.constant)) return result;
  const Node* node = element.value->producer();
  if (!node) {
    const std::optional<Dim> given = facts.constant ? std::nullopt : input_element(element);
    return given ? converted(*given, facts.type.dtype) : std::nullopt;
  }
  if (const auto source = step_back(analysis_, element)) return evaluate(*source);

  if (node->is("Gather") || node->is("GatherND")) return of_gather(element);
  if (node->is("ScatterND")) return of_scatter(element);
  if (node->is("ConstantOfShape")) {
    const auto* fill = node->find<Tensor>("value");
    if (fill && (fill->size() != 1 || !is_numeric(fill->dtype()))) return std::nullopt;
    return converted(fill ? fill->reals()[0] : 0.0, facts.type.dtype);
  }
  if (node->is("Range")) {
    const auto start = integer(Element{node->input(0), {}});
    const auto delta = integer(Element{node->input(2), {}});
    return start && delta ? std::optional<Scalar>(*start + *delta * element.index[0])
                          : std::nullopt;
  }
  const NodeFacts view = analysis_.of(*node);
  if (node->is("CumSum")) {
    const auto given = view.ints(1);
    const auto axis = given && given->size() == 1
                          ? normalize_axis(given->front(), element.index.size())
                          : std::nullopt;
    const bool plain = axis && !node->int_or("exclusive", 0) && !node->int_or("reverse", 0) &&
                       is_integer(facts.type.dtype);
    return plain ? running_sum({node->input(0), element.index}, *axis) : std::nullopt;
  }
  if (node->is("Trilu")) {
    const auto diagonal = node->input(1) ? view.list(1) : Shape{0};
    if (!diagonal || diagonal->size() != 1 || element.index.size() < 2) return std::nullopt;
    const Dim above =
        element.index.back() - element.index[element.index.size() - 2] - diagonal->front();
    const auto kept = is_nonnegative(node->int_or("upper", 1) ? above : above * -1);
    if (!kept) return std::nullopt;
    return *kept ? evaluate({node->input(0), element.index}) : converted(Dim(0), facts.type.dtype);
  }
  return of_elementwise(element);
}

// A static export has its ranges and triangles folded into constants.
std::optional<Scalar> Pointwise::of_constant(const Element& element, const Tensor& tensor) {
  if (!is_numeric(tensor.dtype()) || tensor.size() == 0 || tensor.byte_size() > kLargestTable)
    return std::nullopt;
  Tensor table = tensor;
  std::vector<size_t>
      key;  // For each axis, its fixed position plus one, or 0 where the index runs.
  Shape running;
  Ints sizes;
  for (size_t axis = 0; axis < element.index.size(); ++axis) {
    const std::optional<int64_t> fixed = element.index[axis].value();
    if (fixed && (*fixed < 0 || *fixed >= tensor.shape()[axis])) return std::nullopt;
    key.push_back(fixed ? static_cast<size_t>(*fixed) + 1 : 0);
    if (fixed && tensor.shape()[axis] > 1) table = table.sliced(axis, *fixed, 1);
    if (fixed) continue;
    running.push_back(element.index[axis]);
    sizes.push_back(tensor.shape()[axis]);
  }
  // Beyond two running axes, the outer ones must make no difference.
  const auto [cached, is_new] = tables_.try_emplace({element.value, key});
  const size_t outer = running.size() > 2 ? running.size() - 2 : 0;
  running.resize(std::max<size_t>(running.size(), 2), 0);
  sizes.resize(running.size(), 1);
  if (is_new) {
    const int64_t cells = sizes[outer] * sizes[outer + 1];
    const Tensor first = table.reshaped({table.size()}).sliced(0, 0, cells);
    const std::string all = table.bytes();
    if (std::equal(all.begin() + static_cast<ptrdiff_t>(first.byte_size()), all.end(), all.begin()))
      cached->second = runs_along_diagonals(first, sizes[outer], sizes[outer + 1]);
  }
  if (!cached->second) return std::nullopt;

  const Runs& runs = *cached->second;
  const Dim position = running[outer] - running[outer + 1];
  if (const auto slope = slope_of(runs, sizes[outer] + sizes[outer + 1] - 1);
      slope && is_integer(tensor.dtype()))
    return (position - runs[0].first) * static_cast<int64_t>(*slope) +
           static_cast<int64_t>(runs[0].second);
  if (runs.size() > kMostRuns) return std::nullopt;
  double number = runs[0].second;
  for (size_t i = 1; i < runs.size(); ++i) {
    const std::optional<bool> reached = is_nonnegative(position - runs[i].first);
    if (!reached) return std::nullopt;
    if (*reached) number = runs[i].second;
  }
  return converted(number, tensor.dtype());
}

std::optional<Scalar> Pointwise::of_gather(const Element& element) {
  const Node& node = *element.value->producer();
  const NodeFacts view = analysis_.of(node);
  if (!view.shape(0) || !view.shape(1) || node.int_or("batch_dims", 0) != 0) return std::nullopt;
  const bool by_tuples = node.is("GatherND");
  const auto first = by_tuples ? std::optional<size_t>(0) : view.axis(0);
  if (!first || (by_tuples && (view.shape(1)->empty() || !view.shape(1)->back().value())))
    return std::nullopt;

  const auto begin = element.index.begin() + static_cast<ptrdiff_t>(*first);
  const auto end = begin + std::ssize(*view.shape(1)) - (by_tuples ? 1 : 0);
  Shape index(element.index.begin(), begin);
  for (int64_t part = 0; part < (by_tuples ? *view.shape(1)->back().value() : 1); ++part) {
    Element source{node.input(1), {begin, end}};
    if (by_tuples) source.index.emplace_back(part);
    const std::optional<Dim> position = integer(source);
    const std::optional<bool> forward =
        position ? Pointwise::is_nonnegative(*position) : std::nullopt;
    if (!forward || index.size() >= view.shape(0)->size()) return std::nullopt;
    index.push_back(*forward ? *position : *position + (*view.shape(0))[index.size()]);
  }
  index.insert(index.end(), end, element.index.end());
  return evaluate({node.input(0), std::move(index)});
}

// An assignment to a slice that is the whole tensor, which exporters write as a scatter.
std::optional<Scalar> Pointwise::of_scatter(const Element& element) {
  const Node& node = *element.value->producer();
  const NodeFacts view = analysis_.of(node);
  if (node.string_or("reduction", "none") != "none" || !view.shape(0) || !view.shape(1) ||
      !view.shape(2) || *view.shape(0) != *view.shape(2) || view.shape(1)->empty())
    return std::nullopt;
  const size_t rank = view.shape(1)->size() - 1;
  if (view.shape(1)->back() != static_cast<int64_t>(rank) || rank > element.index.size())
    return std::nullopt;
  Shape tuple = free_index(*view.shape(1));
  for (size_t axis = 0; axis < rank; ++axis) {
    tuple.back() = static_cast<int64_t>(axis);
    if (integer(Element{node.input(1), tuple}) != tuple[axis]) return std::nullopt;
  }
  return evaluate({node.input(2), element.index});
}

std::optional<Scalar> Pointwise::of_elementwise(const Element& element) {
  const Node& node = *element.value->producer();
  const DType dtype = analysis_.dtype(element.value);
  const auto operand = [&](size_t slot) {
    const std::optional<Element> source = operand_element(analysis_, element, slot);
    return source ? evaluate(*source) : std::nullopt;
  };
  if (node.is("Cast") || node.is("CastLike")) {
    const std::optional<Scalar> source = operand(0);
    return source ? converted(*source, dtype) : std::nullopt;
  }
  if (node.is("Where")) {
    const std::optional<Dim> condition = integer(operand_element(analysis_, element, 0));
    return condition && condition->value() ? operand(*condition != 0 ? 1 : 2) : std::nullopt;
  }
  const Operator* op = find_operator(node.op());
  if (!op || !op->has(Trait::elementwise)) return std::nullopt;
  std::vector<Dim> integers;
  std::vector<double> reals;
  for (size_t slot = 0; slot < node.input_count(); ++slot) {
    const std::optional<Scalar> scalar = operand(slot);
    if (!scalar) return std::nullopt;
    if (const auto* real = std::get_if<double>(&*scalar)) reals.push_back(*real);
    if (const auto* whole = std::get_if<Dim>(&*scalar)) integers.push_back(*whole);
  }
  std::optional<Scalar> result;
  if (reals.empty()) {
    const auto at_most = [&](const Dim& a, const Dim& b) { return is_nonnegative(b - a); };
    result = evaluate_scalar(*op, Operands<Dim>{node, dtype, integers}, at_most);
  } else if (integers.empty()) {
    result = evaluate_scalar(*op, Operands<double>{node, dtype, reals});
  }
  return result ? converted(*result, dtype) : std::nullopt;
}

std::optional<Scalar> Pointwise::converted(const Scalar& scalar, DType to) {
  const Dim* whole = std::get_if<Dim>(&scalar);
  if (whole && !whole->value()) {
    // Narrower types would wrap at lengths that models really reach.
    if (to == DType::int64 || (to == DType::int32 && is_modest(*whole))) return scalar;
    const std::optional<bool> positive =
        to == DType::boolean ? is_nonnegative(*whole - 1) : std::nullopt;
    const std::optional<bool> negative = positive ? is_nonnegative(*whole * -1 - 1) : std::nullopt;
    return negative ? std::optional<Scalar>(Dim(*positive || *negative)) : std::nullopt;
  }
  const double number = whole ? static_cast<double>(*whole->value()) : std::get<double>(scalar);
  if (is_float(to)) return round_to(to, number);
  if (to == DType::boolean) return Dim(number != 0);
  if (whole && to == DType::int64) return scalar;
  if (!is_integer(to) || !(std::abs(number) < 0x1p53)) return std::nullopt;
  return Dim(Tensor::from_reals(to, {}, {number}).ints()[0]);
}

}  // namespace graft
