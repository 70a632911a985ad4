#include <numbers>

#include "surgeons/lowering/lowering.h"

namespace graft {
namespace lowering {
namespace {

constexpr int64_t kGeluSince = 20;

// From -1 to 1, as x goes from minus to plus infinity.
const Value* gate_of(Edit& edit, const Value* x, DType dtype, bool by_tanh) {
  using namespace std::numbers;
  if (!by_tanh) return edit.op("Erf", {edit.op("Div", {x, edit.scalar(dtype, sqrt2)})});
  const Value* cube = edit.op("Pow", {x, edit.scalar(dtype, 3)});
  const Value* sum = edit.op("Add", {x, edit.op("Mul", {cube, edit.scalar(dtype, 0.044715)})});
  return edit.op("Tanh", {edit.op("Mul", {sum, edit.scalar(dtype, sqrt2 * inv_sqrtpi)})});
}

}  // namespace

const Value* spell_out_gelu(Edit& edit, const Value* x, DType dtype, bool by_tanh) {
  const Value* gate = edit.op("Add", {gate_of(edit, x, dtype, by_tanh), edit.scalar(dtype, 1)});
  // Halved first, so that the product cannot overflow.
  return edit.op("Mul", {edit.op("Mul", {x, edit.scalar(dtype, 0.5)}), gate});
}

const Value* standard_gelu(Edit& edit, const Value* x, DType dtype, bool by_tanh) {
  if (edit.opset() < kGeluSince) return spell_out_gelu(edit, x, dtype, by_tanh);
  Attributes attributes;
  if (by_tanh) attributes.push_back({"approximate", std::string("tanh")});
  return edit.op("Gelu", {x}, std::move(attributes));
}

Outcome gelu(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {}));
  GRAFT_TRY(prove_inputs(m, {0}, node.is(ms("Gelu")) ? 1 : 2));
  const Value* x = node.input(1) ? edit.op("Add", {node.input(0), node.input(1)}) : node.input(0);
  DType dtype = {};
  if (m.opset() < kGeluSince) GRAFT_TRY(read_float_type(m, {0, 1}, dtype));
  return replace_outputs(m, edit, {standard_gelu(edit, x, dtype, node.is(ms("FastGelu")))});
}

Outcome quick_gelu(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"alpha"}));
  GRAFT_TRY(prove_inputs(m, {0}, 1));
  const Value* x = node.input(0);
  const Value* logit = x;
  if (const float alpha = node.float_or("alpha", 1.702F); alpha != 1) {
    DType dtype = {};
    GRAFT_TRY(read_float_type(m, {0}, dtype));
    logit = edit.op("Mul", {x, edit.scalar(dtype, alpha)});
  }
  return replace_outputs(m, edit, {edit.op("Mul", {x, edit.op("Sigmoid", {logit})})});
}

}  // namespace lowering

namespace surgeons {

Surgeon decompose_quick_gelu() {
  return {.name = "DecomposeQuickGelu",
          .summary = "Spells out QuickGelu as x * Sigmoid(alpha * x).",
          .declines = {"malformed", "unproven"},
          .run = lowering::lowering_each({{ms("QuickGelu"), lowering::quick_gelu}})};
}

}  // namespace surgeons
}  // namespace graft
