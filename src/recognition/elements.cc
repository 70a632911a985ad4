#include "recognition/elements.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ops/operators.h"

namespace graft {
namespace {

// Exporters stack up a dozen moves. The limit keeps a chain of a million linear.
constexpr size_t kLongestTrail = 64;

// Runs of axes with equal products map onto each other, so untouched axes pass straight through.
std::optional<Shape> reshaped_index(const Shape& index, const Shape& from, const Shape& to) {
  Shape result(to.size(), 0);
  size_t f = 0;
  size_t t = 0;
  while (true) {
    while (f < from.size() && from[f] == 1) ++f;
    while (t < to.size() && to[t] == 1) ++t;
    if (f == from.size() || t == to.size()) break;
    size_t f_end = f + 1;
    size_t t_end = t + 1;
    for (Dim a = from[f], b = to[t]; a != b;) {
      if (f_end < from.size() && (t_end == to.size() || exact_div(b, a))) {
        a = a * from[f_end++];
      } else if (t_end < to.size()) {
        b = b * to[t_end++];
      } else {
        return std::nullopt;
      }
    }
    Dim offset = 0;
    for (; f < f_end; ++f) offset = offset * from[f] + index[f];
    for (size_t axis = t_end - 1; axis > t; --axis) {
      const Dim outer = floor_div(offset, to[axis]);
      result[axis] = offset - outer * to[axis];
      offset = outer;
    }
    result[t] = offset;
    t = t_end;
  }
  return f == from.size() && t == to.size() ? std::optional(result) : std::nullopt;
}

std::optional<Element> through_cuts(const Node& node, Shape index,
                                    const std::vector<AxisSlice>& cuts) {
  for (const AxisSlice& cut : cuts) {
    if (mentions(cut.start, Symbol::Kind::blank)) return std::nullopt;
    index[cut.axis] = cut.start + index[cut.axis] * cut.step;
  }
  return Element{node.input(0), std::move(index)};
}

std::optional<Element> through_concat(const NodeFacts& view, Shape index) {
  const auto axis = view.axis(0);
  for (size_t slot = 0; axis && slot < view.inputs.size(); ++slot) {
    if (!view.shape(slot) || view.shape(slot)->size() != index.size()) break;
    const Dim& size = (*view.shape(slot))[*axis];
    if (slot + 1 == view.inputs.size() || proved_at_most(index[*axis] + 1, size))
      return Element{view.node.input(slot), std::move(index)};
    if (!proved_at_most(size, index[*axis])) break;
    index[*axis] = index[*axis] - size;
  }
  return std::nullopt;
}

std::optional<Element> through_tile(const NodeFacts& view, Shape index) {
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const Dim& size = (*view.shape(0))[axis];
    index[axis] = index[axis] - floor_div(index[axis], size) * size;
  }
  return Element{view.node.input(0), std::move(index)};
}

}  // namespace

Shape free_index(const Shape& shape) {
  Shape index;
  for (const Dim& size : shape)
    index.push_back(index_below("i" + std::to_string(index.size()), size));
  return index;
}

std::optional<Element> step_back(Analysis& analysis, const Element& element) {
  const Node* node = element.value->producer();
  const Shape* shape = analysis.shape(element.value);
  if (!node || !shape || shape->size() != element.index.size()) return std::nullopt;
  const Value* source = node->input(0);
  const Shape* source_shape = analysis.shape(source);
  if (!source_shape) return std::nullopt;

  if (only_reshapes(*node)) {
    auto index = reshaped_index(element.index, *shape, *source_shape);
    return index ? std::optional(Element{source, *std::move(index)}) : std::nullopt;
  }
  if (node->is("Expand")) return broadcast_element(analysis, source, element.index, *shape);
  if (source_shape->size() != shape->size()) return std::nullopt;
  if (node->is("Cast") || node->is("CastLike")) {
    const DType dtype = analysis.dtype(source);
    if (dtype == DType::undefined || dtype != analysis.dtype(element.value)) return std::nullopt;
    return Element{source, element.index};
  }
  const NodeFacts view = analysis.of(*node);
  if (node->is("Concat")) return through_concat(view, element.index);
  if (node->is("Tile")) return through_tile(view, element.index);
  if (const auto order = node->is("Transpose") ? view.permutation() : std::nullopt) {
    Shape index(order->size());
    for (size_t axis = 0; axis < index.size(); ++axis)
      index[static_cast<size_t>((*order)[axis])] = element.index[axis];
    return Element{source, std::move(index)};
  }
  if (const auto cuts = node->is("Slice") ? view.slices() : std::nullopt)
    return through_cuts(*node, element.index, *cuts);
  if (const auto pieces = node->is("Split") ? view.pieces() : std::nullopt)
    return through_cuts(*node, element.index, {(*pieces)[element.value->output_slot()]});
  return std::nullopt;
}

std::vector<Element> trail(Analysis& analysis, Element element) {
  std::vector<Element> steps = {std::move(element)};
  while (steps.size() < kLongestTrail) {
    std::optional<Element> earlier = step_back(analysis, steps.back());
    if (!earlier) break;
    steps.push_back(*std::move(earlier));
  }
  return steps;
}

std::optional<Dim> flat_offset(Analysis& analysis, const Element& element) {
  const Shape* shape = analysis.shape(element.value);
  if (!shape || shape->size() != element.index.size()) return std::nullopt;
  Dim offset = 0;
  for (size_t axis = 0; axis < shape->size(); ++axis)
    offset = offset * (*shape)[axis] + element.index[axis];
  return offset;
}

bool same_origin(Analysis& analysis, const Element& a, const Element& b) {
  const std::vector<Element> first = trail(analysis, a);
  return std::ranges::find_first_of(first, trail(analysis, b)) != first.end();
}

std::optional<Element> broadcast_element(Analysis& analysis, const Value* operand,
                                         const Shape& index, const Shape& result) {
  const Shape* shape = analysis.shape(operand);
  if (!shape || shape->size() > index.size() || index.size() != result.size()) return std::nullopt;
  Element element{operand, {}};
  for (size_t axis = index.size() - shape->size(); const Dim& size : *shape) {
    // A size that is not proved to be the result's might be 1 at run time.
    const bool spans = size == result[axis] || proved_within(index[axis], size) ||
                       (mentions(size, Symbol::Kind::min) &&
                        broadcast(result[axis], size) == result[axis] && !result[axis].value());
    if (size != 1 && !spans) return std::nullopt;
    element.index.push_back(size == 1 ? Dim(0) : index[axis]);
    ++axis;
  }
  return element;
}

std::optional<Element> operand_element(Analysis& analysis, const Element& element, size_t slot) {
  const Shape* shape = analysis.shape(element.value);
  if (!shape) return std::nullopt;
  return broadcast_element(analysis, element.value->producer()->input(slot), element.index, *shape);
}

}  // namespace graft
