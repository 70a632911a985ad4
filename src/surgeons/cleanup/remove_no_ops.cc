#include <algorithm>
#include <map>

#include "analysis/analysis.h"
#include "analysis/shapes.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "rewrite/build.h"
#include "surgeons/cleanup/common.h"
#include "tensor/numbers.h"
#include "tensor/widening.h"

namespace graft::surgeons {
namespace {

// A larger operand is a weight, and is not read to see whether it is all zeros.
constexpr int64_t kLargestNeutralOperand = 1 << 14;
constexpr int kLongestReshapeChain = 8;

// Each of these finds the earlier value that a node's result equals, or gives null.
using FindSource = const Value* (*)(const Node&, Analysis&);

// By inference alone. The shape that a file declares for an output is often only a hope.
bool result_has_shape_of(const Value* candidate, const Node& node, Analysis& analysis) {
  const Shape* shape = analysis.shape(candidate);
  std::vector<Type> result(node.output_count());
  return shape && infer_shapes(analysis.of(node), result) && result[0].shape &&
         equal(*result[0].shape, *shape) == Truth::yes;
}

const Value* of_single_operand(const Node& node, Analysis& /*analysis*/) {
  return node.input_count() == 1 ? node.input(0) : nullptr;
}

const Value* of_split(const Node& node, Analysis& /*analysis*/) {
  return node.output_count() == 1 ? node.input(0) : nullptr;
}

const Value* of_repetition(const Node& node, Analysis& analysis) {
  return result_has_shape_of(node.input(0), node, analysis) ? node.input(0) : nullptr;
}

const Value* of_reshaping(const Node& node, Analysis& analysis) {
  const Node* step = &node;
  for (int count = 0; count < kLongestReshapeChain && step && only_reshapes(*step); ++count) {
    const Value* earlier = step->input(0);
    if (result_has_shape_of(earlier, node, analysis)) return earlier;
    step = earlier ? earlier->producer() : nullptr;
  }
  return nullptr;
}

const Value* of_slice(const Node& node, Analysis& analysis) {
  const auto cuts = analysis.of(node).slices();
  const auto takes_all = [&](const AxisSlice& cut) {
    return cut.step == 1 &&
           equal(cut.length, (*analysis.shape(node.input(0)))[cut.axis]) == Truth::yes;
  };
  return cuts && std::ranges::all_of(*cuts, takes_all) ? node.input(0) : nullptr;
}

const Value* of_pad(const Node& node, Analysis& analysis) {
  const auto pads = analysis.of(node).ints(1, "pads");
  return pads && *pads == Ints(pads->size(), 0) ? node.input(0) : nullptr;
}

const Value* of_dropout(const Node& node, Analysis& analysis) {
  const bool infers = !node.input(2) || analysis.scalar(node.input(2)) == 0;
  return infers && !node.output_is_used(1) ? node.input(0) : nullptr;
}

const Value* of_cast(const Node& node, Analysis& analysis) {
  const DType to = analysis.dtype(node.output());
  const Value* x = node.input(0);
  if (to == DType::undefined) return nullptr;
  if (analysis.dtype(x) == to) return x;
  const Node* first = x->producer();
  const bool returns = first && (first->is("Cast") || first->is("CastLike")) &&
                       analysis.dtype(first->input(0)) == to;
  return returns && holds_every_value(analysis.dtype(x), to) ? first->input(0) : nullptr;
}

bool is_filled_with(const Tensor* tensor, double number) {
  return tensor && is_numeric(tensor->dtype()) && tensor->size() <= kLargestNeutralOperand &&
         std::ranges::all_of(tensor->reals(), [&](double element) { return element == number; });
}

template <int kNeutral, bool kCommutes>
const Value* of_arithmetic(const Node& node, Analysis& analysis) {
  for (size_t slot = 0; slot < (kCommutes ? 2 : 1); ++slot) {
    const Tensor* operand = analysis.constant(node.input(1 - slot));
    if (is_filled_with(operand, kNeutral) &&
        (operand->shape().empty() || result_has_shape_of(node.input(slot), node, analysis)))
      return node.input(slot);
  }
  return nullptr;
}

const Value* source_of(const Node& node, Analysis& analysis) {
  static const std::map<std::string_view, FindSource> finders = {
      {"Add", of_arithmetic<0, true>},
      {"And", of_arithmetic<1, true>},
      {"Cast", of_cast},
      {"CastLike", of_cast},
      {"Concat", of_single_operand},
      {"Div", of_arithmetic<1, false>},
      {"Dropout", of_dropout},
      {"Expand", of_repetition},
      {"Flatten", of_reshaping},
      {"Identity", of_single_operand},
      {"Max", of_single_operand},
      {"Min", of_single_operand},
      {"Mul", of_arithmetic<1, true>},
      {"Or", of_arithmetic<0, true>},
      {"Pad", of_pad},
      {"Pow", of_arithmetic<1, false>},
      {"Reshape", of_reshaping},
      {"Slice", of_slice},
      {"Split", of_split},
      {"Squeeze", of_reshaping},
      {"Sub", of_arithmetic<0, false>},
      {"Sum", of_single_operand},
      {"Tile", of_repetition},
      {"Unsqueeze", of_reshaping},
  };
  const auto found = finders.find(node.op_type);
  return found == finders.end() ? nullptr : found->second(node, analysis);
}

bool simplify_transpose(Rewriter& rewriter, const Node& node) {
  Analysis& analysis = rewriter.analysis();
  std::optional<Ints> order = analysis.of(node).permutation();
  if (!order) return false;
  const Value* x = node.input(0);
  if (!std::ranges::is_sorted(*order)) {
    const Node* first = produced_by(x, "Transpose");
    const auto before = first && !has_attribute_references(*first)
                            ? analysis.of(*first).permutation()
                            : std::nullopt;
    if (!before || before->size() != order->size()) return false;
    for (int64_t& axis : *order) axis = (*before)[static_cast<size_t>(axis)];
    // If the first has to stay, the second may be the cheaper one: a MatMul can absorb it.
    if (!std::ranges::is_sorted(*order) && x->uses().size() > 1) return false;
    x = first->input(0);
  }
  return cleanup::replace(rewriter, node.output(),
                          [&](Edit& edit) { return build::transpose(edit, x, *order); });
}

// A size of 0 copies from the Reshape's own input, which is about to be another one.
bool target_means_the_same_for(const Value* x, const NodeFacts& reshape, Analysis& analysis) {
  if (reshape.node.int_or("allowzero", 0) != 0) return true;
  const auto target = reshape.list(1);
  const Shape* before = reshape.shape(0);
  const Shape* after = analysis.shape(x);
  for (size_t axis = 0; target && axis < target->size(); ++axis) {
    if (equal((*target)[axis], 0) == Truth::no) continue;
    if (!before || !after || axis >= std::min(before->size(), after->size()) ||
        equal((*before)[axis], (*after)[axis]) != Truth::yes)
      return false;
  }
  return target.has_value();
}

bool merge_reshapes(Rewriter& rewriter, const Node& node) {
  const Node* first = node.input(0)->producer();
  if (!first || !only_reshapes(*first) || !first->input(0) ||
      !target_means_the_same_for(first->input(0), rewriter.analysis().of(node),
                                 rewriter.analysis()))
    return false;
  return cleanup::replace(rewriter, node.output(), [&](Edit& edit) {
    return edit.copy_of(node, {first->input(0), node.input(1)}).output();
  });
}

bool remove_no_op(Rewriter& rewriter, const Node& node) {
  if (!node.op().domain.empty() || !node.input(0) || !node.output() ||
      has_attribute_references(node) || cleanup::only_names_an_output(node))
    return false;
  if (const Value* source = source_of(node, rewriter.analysis()))
    return cleanup::replace(rewriter, node.output(), [&](Edit&) { return source; });
  if (node.is("Transpose")) return simplify_transpose(rewriter, node);
  return node.is("Reshape") && merge_reshapes(rewriter, node);
}

}  // namespace

Surgeon remove_no_ops() {
  return {.name = "RemoveNoOps",
          .summary =
              "Removes the nodes that change nothing, and merges chains of Reshape or Transpose.",
          .run = Surgeon::visiting({{{}, remove_no_op}})};
}

}  // namespace graft::surgeons
