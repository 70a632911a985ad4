#include "rewrite/build.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "analysis/size_origins.h"
#include "ir/symbolic.h"
#include "ir/walk.h"

namespace graft::build {
namespace {

const Value* with_axes(Edit& edit, OpId op, const Value* x, const Ints& axes, int64_t input_since,
                       Attributes attributes = {}) {
  if (edit.opset() >= input_since) return edit.op(op, {x, edit.ints(axes)}, std::move(attributes));
  attributes.push_back({"axes", axes});
  return edit.op(op, {x}, std::move(attributes));
}

const Value* read_size(Edit& edit, const Value* x, int64_t axis) {
  if (edit.opset() < 15) return edit.op("Gather", {edit.op("Shape", {x}), edit.ints({axis})});
  Attributes bounds = {{"start", axis}};
  if (axis != -1) bounds.push_back({"end", axis + 1});
  return edit.op("Shape", {x}, std::move(bounds));
}

const Value* read_from_input(Edit& edit, const Dim& size, const Value* holder) {
  if (is_in_function(edit.graph())) return nullptr;
  const auto* source = SizeOrigins::of(edit.analysis()).source_of(size, holder);
  return source ? read_size(edit, source->input, static_cast<int64_t>(source->axis)) : nullptr;
}

}  // namespace

const Value* cast(Edit& edit, const Value* x, DType to) {
  return edit.analysis().dtype(x) == to ? x
                                        : edit.op("Cast", {x}, {{"to", static_cast<int64_t>(to)}});
}

const Value* reshape(Edit& edit, const Value* x, const Ints& sizes) {
  return edit.op("Reshape", {x, edit.ints(sizes)});
}

const Value* transpose(Edit& edit, const Value* x, const Ints& permutation) {
  return std::ranges::is_sorted(permutation) ? x
                                             : edit.op("Transpose", {x}, {{"perm", permutation}});
}

const Value* unsqueeze(Edit& edit, const Value* x, const Ints& axes) {
  return axes.empty() ? x : with_axes(edit, "Unsqueeze", x, axes, 13);
}

const Value* squeeze(Edit& edit, const Value* x, const Ints& axes) {
  return axes.empty() ? x : with_axes(edit, "Squeeze", x, axes, 13);
}

const Value* concat(Edit& edit, const Inputs& parts, int64_t axis) {
  return parts.size() == 1 ? parts[0] : edit.op("Concat", parts, {{"axis", axis}});
}

const Value* slice(Edit& edit, const Value* x, int64_t axis, int64_t start, int64_t end) {
  if (edit.opset() >= 10)
    return edit.op("Slice", {x, edit.ints({start}), edit.ints({end}), edit.ints({axis})});
  return edit.op("Slice", {x},
                 {{"starts", Ints{start}}, {"ends", Ints{end}}, {"axes", Ints{axis}}});
}

Inputs split(Edit& edit, const Value* x, int64_t axis, const Ints& sizes) {
  const std::vector<bool> outputs(sizes.size(), true);
  const Node& node = edit.opset() >= 13
                         ? edit.node("Split", {x, edit.ints(sizes)}, {{"axis", axis}}, outputs)
                         : edit.node("Split", {x}, {{"axis", axis}, {"split", sizes}}, outputs);
  Inputs pieces;
  for (size_t slot = 0; slot < sizes.size(); ++slot) pieces.push_back(node.output(slot));
  return pieces;
}

const Value* reduce(Edit& edit, OpId op, const Value* x, const Ints& axes, bool keep_dims) {
  return with_axes(edit, op, x, axes, op == "ReduceSum" ? 13 : 18,
                   {{"keepdims", int64_t{keep_dims}}});
}

const Value* size_of(Edit& edit, const Value* x, int64_t axis) {
  const Shape* shape = edit.analysis().shape(x);
  if (const auto counted = shape ? normalize_axis(axis, shape->size()) : std::nullopt) {
    const Dim& size = (*shape)[*counted];
    if (size.value()) return edit.ints({*size.value()});
    if (const Value* shared = read_from_input(edit, size, x)) return shared;
  }
  return read_size(edit, x, axis);
}

const Value* size_from_inputs(Edit& edit, const Dim& size, const Value* holder) {
  if (size.value()) return edit.ints({*size.value()});
  if (const Value* whole = read_from_input(edit, size, holder)) return whole;
  const Value* sum = Polynomial::offset(size) ? edit.ints({Polynomial::offset(size)}) : nullptr;
  for (const Term& term : Polynomial::terms(size)) {
    const Value* part = term.coefficient == 1 ? nullptr : edit.ints({term.coefficient});
    for (const SymbolPtr& symbol : term.factors) {
      const Value* factor = read_from_input(edit, Polynomial::make(*symbol), holder);
      if (!factor) return nullptr;
      part = part ? edit.op("Mul", {part, factor}) : factor;
    }
    sum = sum ? edit.op("Add", {sum, part}) : part;
  }
  return sum;
}

}  // namespace graft::build
