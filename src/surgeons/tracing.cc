#include "surgeons/tracing.h"

#include "analysis/evaluate.h"

namespace graft::surgeons {
namespace {

template <class Test>
const Value* before(const Value* value, Test keeps_numbers) {
  while (value && value->producer() && value->producer()->input(0) &&
         keeps_numbers(*value->producer()))
    value = value->producer()->input(0);
  return value;
}

bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

bool casts_among(Analysis& analysis, const Node& node, bool (*is_member)(DType)) {
  return is_cast(node) && is_member(analysis.dtype(node.input(0))) &&
         is_member(analysis.dtype(node.output()));
}

}  // namespace

bool is_cast(const Node& node) { return node.is("Cast") || node.is("CastLike"); }

const Value* before_reshapes(const Value* value) { return before(value, only_reshapes); }

const Value* before_float_casts(Analysis& analysis, const Value* value) {
  return before(value, [&](const Node& node) {
    return node.is("Identity") || casts_among(analysis, node, is_float);
  });
}

const Value* before_index_moves(Analysis& analysis, const Value* value) {
  return before(value, [&](const Node& node) {
    return only_reshapes(node) || casts_among(analysis, node, is_index);
  });
}

const Value* other_operand(const Node& node, const Value* known) {
  if (node.input(0) == known) return node.input(1);
  return node.input(1) == known ? node.input(0) : nullptr;
}

bool reduces_last_axis(Analysis& analysis, const Node& node) {
  const NodeFacts view = analysis.of(node);
  if (view.ints(1, "axes") == Ints{-1}) return true;
  const Shape* shape = view.shape(0);
  return shape && !shape->empty() && view.reduced_axes() == std::vector{shape->size() - 1};
}

}  // namespace graft::surgeons
