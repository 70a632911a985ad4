// Shapes of the standard operators that only move data.
#include <algorithm>

#include "analysis/shapes.h"
#include "ir/symbolic.h"

namespace graft {
namespace {

using Types = std::vector<Type>;

constexpr int64_t kLargestRank = 64;

// A shape that is given as an input: its sizes, or else as many blanks.
std::optional<Shape> shape_operand(const NodeFacts& view, size_t slot) {
  if (auto sizes = view.list(slot)) return sizes;
  const Shape* own = view.shape(slot);
  const auto rank = own && own->size() == 1 ? own->front().value() : std::nullopt;
  if (!rank || *rank > kLargestRank) return std::nullopt;
  return Shape(static_cast<size_t>(*rank), Dim::blank());
}

// The element count of `whole` over that of `part`. Equal sizes cancel first, as they may be
// expressions that polynomial division would not see through.
Dim size_left_over(Shape whole, const Shape& part) {
  Dim divisor = 1;
  for (const Dim& size : part) {
    const auto twin = std::ranges::find(whole, size);
    if (twin == whole.end()) {
      divisor = divisor * size;
    } else {
      whole.erase(twin);
    }
  }
  return exact_div(product(whole), divisor).value_or(Dim::blank());
}

// A -1 is resolved as if no other size were 0 at run time; beside a 0 it has no one answer.
void reshape(const NodeFacts& view, Types& out) {
  out[0].shape = shape_operand(view, 1);
  if (!out[0].shape) return;
  Shape& sizes = *out[0].shape;
  const Shape* in = view.shape(0);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 0 && view.node.int_or("allowzero", 0) == 0)
      sizes[axis] = in && axis < in->size() ? (*in)[axis] : Dim::blank();
  }
  const auto is_open = [](const Dim& size) { return size == -1 || size == Dim::blank(); };
  if (const auto open = std::ranges::find_if(sizes, is_open); open != sizes.end()) {
    *open = 1;
    *open = in && std::ranges::none_of(sizes, is_open) ? size_left_over(*in, sizes) : Dim::blank();
  }
}

void flatten(const NodeFacts& view, Types& out) {
  out[0].shape = Shape(2, Dim::blank());
  const Shape* in = view.shape(0);
  if (!in) return;
  const int64_t axis = view.node.int_or("axis", 1);
  const auto cut =
      axis == static_cast<int64_t>(in->size()) ? in->size() : normalize_axis(axis, in->size());
  if (cut) out[0].shape = Shape{product(*in, 0, *cut), product(*in, *cut)};
}

void squeeze(const NodeFacts& view, Types& out) {
  const Shape* in = view.shape(0);
  if (!in) return;
  const bool listed = view.has_list(1, "axes");
  const auto axes = view.axes(1, in->size());
  if (listed ? !axes || axes->empty() : !to_ints(*in)) return;
  Shape& result = out[0].shape.emplace();
  for (size_t axis = 0; axis < in->size(); ++axis)
    if (listed ? !std::ranges::binary_search(*axes, axis) : (*in)[axis] != 1)
      result.push_back((*in)[axis]);
}

void unsqueeze(const NodeFacts& view, Types& out) {
  const auto given = view.ints(1, "axes");
  const auto axes =
      given && view.shape(0) ? view.axes(1, view.shape(0)->size() + given->size()) : std::nullopt;
  if (!axes) return;
  Shape& result = out[0].shape.emplace(*view.shape(0));
  for (const size_t axis : *axes) result.insert(result.begin() + static_cast<ptrdiff_t>(axis), 1);
}

void transpose(const NodeFacts& view, Types& out) {
  const auto permutation = view.permutation();
  if (!permutation) return;
  Shape& result = out[0].shape.emplace();
  for (const int64_t axis : *permutation)
    result.push_back((*view.shape(0))[static_cast<size_t>(axis)]);
}

void concat(const NodeFacts& view, Types& out) {
  const auto axis = view.axis(0);
  if (!axis) return;
  Shape result = *view.shape(0);
  for (size_t slot = 1; slot < view.inputs.size(); ++slot) {
    const Shape* part = view.shape(slot);
    if (part && part->size() != result.size()) return;
    result[*axis] = part ? result[*axis] + (*part)[*axis] : Dim::blank();
    // The other axes must agree, so the best-known spelling serves.
    for (size_t other = 0; part && other < result.size(); ++other)
      if (other != *axis && ((*part)[other].value() || !is_plain(result[other])))
        result[other] = (*part)[other];
  }
  out[0].shape = std::move(result);
}

void split(const NodeFacts& view, Types& out) {
  const auto pieces = view.pieces();
  for (size_t slot = 0; pieces && slot < out.size(); ++slot)
    out[slot].shape.emplace(*view.shape(0))[(*pieces)[slot].axis] = (*pieces)[slot].length;
}

void slice(const NodeFacts& view, Types& out) {
  if (!view.shape(0)) return;
  const auto slices = view.slices();
  out[0].shape = slices ? *view.shape(0) : Shape(view.shape(0)->size(), Dim::blank());
  for (const AxisSlice& cut : slices.value_or(std::vector<AxisSlice>()))
    (*out[0].shape)[cut.axis] = cut.length;
}

void gather(const NodeFacts& view, Types& out) {
  const auto axis = view.axis(0);
  if (!axis || !view.shape(1)) return;
  Shape& result = out[0].shape.emplace(*view.shape(0));
  result.insert(result.erase(result.begin() + static_cast<ptrdiff_t>(*axis)),
                view.shape(1)->begin(), view.shape(1)->end());
}

void expand(const NodeFacts& view, Types& out) {
  const auto sizes = shape_operand(view, 1);
  if (sizes && view.shape(0)) out[0].shape = broadcast(*view.shape(0), *sizes);
}

void tile(const NodeFacts& view, Types& out) {
  out[0].shape = shape_operand(view, 1);
  if (!out[0].shape || !view.shape(0) || view.shape(0)->size() != out[0].shape->size()) {
    out[0].shape.reset();
    return;
  }
  std::ranges::transform(*out[0].shape, *view.shape(0), out[0].shape->begin(), std::multiplies<>());
}

void constant_of_shape(const NodeFacts& view, Types& out) {
  const auto* fill = view.node.find<Tensor>("value");
  out[0] = {fill ? fill->dtype() : DType::float32, shape_operand(view, 0)};
}

template <ShapeRule kRule>
void keeping_dtype(const NodeFacts& view, Types& out) {
  for (Type& type : out) type.dtype = view.dtype(0);
  kRule(view, out);
}

}  // namespace

const ShapeRules& movement_shape_rules() {
  static const ShapeRules rules = {
      {"Concat", keeping_dtype<concat>},       {"ConstantOfShape", constant_of_shape},
      {"Expand", keeping_dtype<expand>},       {"Flatten", keeping_dtype<flatten>},
      {"Gather", keeping_dtype<gather>},       {"Reshape", keeping_dtype<reshape>},
      {"Slice", keeping_dtype<slice>},         {"Split", keeping_dtype<split>},
      {"Squeeze", keeping_dtype<squeeze>},     {"Tile", keeping_dtype<tile>},
      {"Transpose", keeping_dtype<transpose>}, {"Unsqueeze", keeping_dtype<unsqueeze>},
  };
  return rules;
}

}  // namespace graft
