#include "graft/questions.h"

#include "analysis/analysis.h"
#include "graft/walk.h"
#include "ops/operators.h"

namespace graft {
namespace {

template <class Test>
const Value* before(const Value* value, Test keeps_numbers) {
  while (value && value->producer() && value->producer()->input(0) &&
         keeps_numbers(*value->producer()))
    value = value->producer()->input(0);
  return value;
}

bool is_index(DType dtype) { return dtype == DType::int32 || dtype == DType::int64; }

}  // namespace

const Type& type_of(Analysis& analysis, const Value* value) { return analysis.type(value); }

const Tensor* constant_of(Analysis& analysis, const Value* value) {
  return analysis.constant(value);
}

std::optional<double> scalar_of(Analysis& analysis, const Value* value) {
  return analysis.scalar(value);
}

const std::vector<Dim>* contents_of(Analysis& analysis, const Value* value) {
  const auto& contents = analysis.facts(value).contents;
  return contents ? &*contents : nullptr;
}

std::string explain_unknown(Analysis& analysis, const Value* value) {
  return analysis.explain_unknown(value);
}

bool is_cast(const Node& node) { return node.is("Cast") || node.is("CastLike"); }

const Value* before_reshapes(const Value* value) { return before(value, only_reshapes); }

bool is_float_cast(Analysis& analysis, const Node& node) {
  if (!is_cast(node)) return node.is("Identity");
  // The type is unknown after a foreign operator, and a cast to a float keeps its numbers anyway.
  const DType from = analysis.dtype(node.input(0));
  return (is_float(from) || from == DType::undefined) && is_float(analysis.dtype(node.output()));
}

const Value* before_float_casts(Analysis& analysis, const Value* value) {
  return before(value, [&](const Node& node) { return is_float_cast(analysis, node); });
}

const Value* before_index_moves(Analysis& analysis, const Value* value) {
  return before(value, [&](const Node& node) {
    return only_reshapes(node) || (is_cast(node) && is_index(analysis.dtype(node.input(0))) &&
                                   is_index(analysis.dtype(node.output())));
  });
}

const Node* sole_reader(const Value* value) {
  const Node* reader = nullptr;
  for (const Use& use : value->uses()) {
    if (use.node->is("CastLike") && use.slot == 1) continue;
    if (reader || is_sink(*use.node) || &use.node->graph() != &value->graph()) return nullptr;
    reader = use.node;
  }
  return reader;
}

bool is_last_axis(Analysis& analysis, int64_t axis, const Value* data) {
  const Shape* shape = analysis.shape(data);
  return axis == -1 || (shape && axis == std::ssize(*shape) - 1);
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

}  // namespace graft
