// Shapes of the standard operators that compute.
#include "analysis/shapes.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ops/evaluate.h"
#include "ops/operators.h"

namespace graft {
namespace {

using Types = std::vector<Type>;

std::optional<Shape> broadcast_inputs(const NodeFacts& view) {
  Shape result;
  for (size_t slot = 0; slot < view.inputs.size(); ++slot) {
    if (!view.shape(slot)) return std::nullopt;
    result = broadcast(result, *view.shape(slot));
  }
  return result;
}

DType first_known_dtype(const NodeFacts& view, size_t from) {
  for (size_t slot = from; slot < view.inputs.size(); ++slot)
    if (view.dtype(slot) != DType::undefined) return view.dtype(slot);
  return DType::undefined;
}

void arithmetic(const NodeFacts& view, Types& out) {
  const DType dtype =
      view.node.is("Pow") ? view.dtype(0) : first_known_dtype(view, view.node.is("Where"));
  out[0] = {dtype, broadcast_inputs(view)};
}

void predicate(const NodeFacts& view, Types& out) {
  out[0] = {DType::boolean, broadcast_inputs(view)};
}

void cast(const NodeFacts& view, Types& out) {
  const DType to =
      view.node.is("Cast") ? static_cast<DType>(view.node.int_or("to", 0)) : view.dtype(1);
  out[0] = {to, view.input(0).type.shape};
}

void constant(const NodeFacts& view, Types& out) {
  if (const auto tensor = constant_attribute(view.node))
    out[0] = {tensor->dtype(), to_shape(tensor->shape())};
}

void shape(const NodeFacts& view, Types& out) {
  const auto axes = axes_of_shape_op(view);
  out[0] = {DType::int64,
            Shape{axes ? Dim(static_cast<int64_t>(axes->second - axes->first)) : Dim::blank()}};
}

void range(const NodeFacts& view, Types& out) {
  out[0] = {view.dtype(0), Shape{Dim::blank()}};
  const auto start = view.list(0);
  const auto limit = view.list(1);
  const auto delta = view.ints(2);
  if (!start || !limit || !delta || start->size() != 1 || limit->size() != 1 || delta->size() != 1)
    return;
  const int64_t step = delta->front();
  if (step == 0 || step == INT64_MIN) return;
  const Dim span = (limit->front() - start->front()) * (step > 0 ? 1 : -1);
  out[0].shape = Shape{max(floor_div(span + (std::abs(step) - 1), std::abs(step)), 0)};
}

void matmul(const NodeFacts& view, Types& out) {
  out[0].dtype = first_known_dtype(view, 0);
  const Shape* a = view.shape(0);
  const Shape* b = view.shape(1);
  if (!a || !b || a->empty() || b->empty()) return;
  const auto batch = [](const Shape& s) {
    return s.size() > 2 ? Shape(s.begin(), s.end() - 2) : Shape();
  };
  Shape& result = out[0].shape.emplace(broadcast(batch(*a), batch(*b)));
  if (a->size() > 1) result.push_back((*a)[a->size() - 2]);
  if (b->size() > 1) result.push_back(b->back());
}

void reduce(const NodeFacts& view, Types& out) {
  out[0].dtype = view.dtype(0);
  const auto axes = view.reduced_axes();
  if (!axes) return;
  Shape& result = out[0].shape.emplace();
  for (size_t axis = 0; axis < view.shape(0)->size(); ++axis) {
    if (!std::ranges::binary_search(*axes, axis)) {
      result.push_back((*view.shape(0))[axis]);
    } else if (view.node.int_or("keepdims", 1) != 0) {
      result.emplace_back(1);
    }
  }
}

// The result of an RMS norm has the type of its scale.
void rms_norm(const NodeFacts& view, Types& out) {
  out[0] = {view.dtype(1), view.input(0).type.shape};
}

void attention(const NodeFacts& view, Types& out) {
  for (size_t slot = 0; slot < out.size(); ++slot) out[slot].dtype = view.dtype(slot == 2 ? 2 : 0);
  // Each of Q, K and V as [batch, heads, length, size].
  const auto in_heads = [&](size_t slot, std::string_view attribute) -> std::optional<Shape> {
    const Shape* given = view.shape(slot);
    const int64_t heads = view.node.int_or(attribute, 0);
    if (given && given->size() == 4) return *given;
    if (!given || given->size() != 3 || heads <= 0) return std::nullopt;
    return Shape{(*given)[0], heads, (*given)[1], floor_div((*given)[2], heads)};
  };
  const auto q = in_heads(0, "q_num_heads");
  auto k = in_heads(1, "kv_num_heads");
  auto v = in_heads(2, "kv_num_heads");
  if (!q || !k || !v) return;
  out[0].shape = view.shape(0)->size() == 4 ? Shape{(*q)[0], (*q)[1], (*q)[2], (*v)[3]}
                                            : Shape{(*q)[0], (*q)[2], (*q)[1] * (*v)[3]};
  if (view.node.input(4)) {
    const Shape* past = view.shape(4);
    (*k)[2] = (*v)[2] = past && past->size() == 4 ? (*past)[2] + (*k)[2] : Dim::blank();
  }
  if (out.size() > 1) out[1].shape = k;
  if (out.size() > 2) out[2].shape = v;
  if (out.size() > 3) out[3].shape = Shape{(*q)[0], (*q)[1], (*q)[2], (*k)[2]};
}

ShapeRules standard_rules() {
  ShapeRules rules = movement_shape_rules();
  rules.insert(window_shape_rules().begin(), window_shape_rules().end());
  const auto add = [&](ShapeRule rule, std::initializer_list<std::string_view> ops) {
    for (const std::string_view op : ops) rules[op] = rule;
  };
  add(same_as_input, {"CumSum", "Identity", "LayerNormalization", "LpNormalization",
                      "RotaryEmbedding", "ScatterND", "Softmax", "TensorScatter", "Trilu"});
  add(cast, {"Cast", "CastLike"});
  add(rms_norm, {"RMSNormalization", "SimplifiedLayerNormalization"});
  rules.insert({{"Attention", attention},
                {"Constant", constant},
                {"MatMul", matmul},
                {"Range", range},
                {"Shape", shape}});
  return rules;
}

ShapeRule rule_from_traits(OpId op) {
  const Operator* row = find_operator(op);
  if (!row) return nullptr;
  if (row->has(Trait::predicate)) return predicate;
  if (row->has(Trait::broadcasts)) return arithmetic;
  if (row->has(Trait::elementwise)) return same_as_input;
  return row->has(Trait::reduction) ? reduce : nullptr;
}

}  // namespace

void same_as_input(const NodeFacts& view, Types& outputs) { outputs[0] = view.input(0).type; }

Shape broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  const size_t skipped = result.size() - shorter.size();
  for (size_t axis = 0; axis < shorter.size(); ++axis)
    result[skipped + axis] = broadcast(result[skipped + axis], shorter[axis]);
  return result;
}

bool infer_shapes(const NodeFacts& view, Types& outputs) {
  static const ShapeRules standard = standard_rules();
  const OpId op = view.node.op();
  if (!op.domain.empty() && op.domain != kMicrosoftDomain) return false;
  const ShapeRules& rules = op.domain.empty() ? standard : runtime_shape_rules();
  const auto listed = rules.find(op.type);
  const ShapeRule rule = listed != rules.end() ? listed->second : rule_from_traits(op);
  // Before opset 7, broadcasting followed other rules.
  if (!rule || (op.domain.empty() && view.opset() < 7)) return false;
  rule(view, outputs);
  return true;
}

}  // namespace graft
