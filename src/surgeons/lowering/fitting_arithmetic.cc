// Other ways to write casts and small arithmetic.
#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

bool fits_int32(DType dtype) {
  return dtype == DType::boolean || dtype == DType::uint8 || dtype == DType::int8 ||
         dtype == DType::uint16 || dtype == DType::int16;
}

void assume_32_bits(Edit& edit) {
  edit.assume("int32-range", "integers fit in 32 bits, which is all that the provider keeps");
}

// HTP makes one cast of two, and that one rounds to the nearest.
const Value* toward_zero(Edit& edit, const Value* x, DType dtype) {
  return edit.op("Where", {edit.op("Less", {x, edit.scalar(dtype, 0)}), edit.op("Ceil", {x}),
                           edit.op("Floor", {x})});
}

}  // namespace

Outcome fit_cast(Match& m, Edit& edit) {
  GRAFT_TRY(prove_inputs(m, {0}, 1));
  const Value* x = m.root().input(0);
  const DType from = m.dtype(x), to = m.dtype(m.root().output());
  if (is_float(from) && is_integer(to)) {
    if (to == DType::int64) assume_32_bits(edit);
    x = cast(edit, toward_zero(edit, cast(edit, x, DType::float32), DType::float32), DType::int32);
  } else if (from == DType::float16) {
    x = cast(edit, x, DType::float32);
  } else if (fits_int32(from)) {
    x = cast(edit, x, DType::int32);
  }
  if (from == DType::float64 || from == to || x == m.root().input(0) || !provider_makes(m, x))
    return no_other_way(m);
  return replace_if_provider_makes(m, edit, cast(edit, x, to));
}

Outcome fit_neg(Match& m, Edit& edit) {
  GRAFT_TRY(prove_inputs(m, {0}, 1));
  const Value* x = m.root().input(0);
  GRAFT_TRY(m.prove_dtype(x, {DType::float32, DType::float16, DType::int32, DType::int64}));
  return replace_if_provider_makes(m, edit, edit.op("Mul", {x, edit.scalar(m.dtype(x), -1)}));
}

// Div rounds toward zero, so what it leaves has the sign of the dividend.
Outcome fit_mod(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0, 1}, 2));
  const Value *a = node.input(0), *b = node.input(1);
  GRAFT_TRY(m.prove_dtype(a, {DType::int32, DType::int64}));
  const Value* rest = edit.op("Sub", {a, edit.op("Mul", {edit.op("Div", {a, b}), b})});
  if (node.int_or("fmod", 0) != 0) return replace_if_provider_makes(m, edit, rest);
  const Value* zero = edit.scalar(m.dtype(a), 0);
  const Value* is_opposed = edit.op("Less", {rest, zero});
  if (!(m.scalar(b) > 0))
    is_opposed = edit.op(
        "Or", {edit.op("And", {is_opposed, edit.op("Greater", {b, zero})}),
               edit.op("And", {edit.op("Greater", {rest, zero}), edit.op("Less", {b, zero})})});
  return replace_if_provider_makes(m, edit,
                                   edit.op("Where", {is_opposed, edit.op("Add", {rest, b}), rest}));
}

Outcome fit_reduction(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_inputs(m, {0}, 2));
  const auto axes = m.analysis().of(node).reduced_axes();
  if (!axes || axes->empty()) return m.decline("unproven", "{} must have constant axes", node);
  const Value* x = node.input(0);
  const Value* terms = node.is("ReduceL1") ? edit.op("Abs", {x}) : edit.op("Mul", {x, x});
  return replace_if_provider_makes(m, edit,
                                   reduce(edit, "ReduceSum", terms, {axes->begin(), axes->end()},
                                          node.int_or("keepdims", 1) != 0));
}

Outcome fit_by_way_of_int32(Match& m, Edit& edit) {
  const Node& node = m.root();
  const size_t first = node.is("Where") ? 1 : 0;
  const DType dtype = m.dtype(node.input(first));
  // The largest of no booleans is false, and that of no integers is not 0.
  const bool may_be_empty =
      node.op_type.starts_with("Reduce") &&
      !(m.shape(node.input(0)) && product(*m.shape(node.input(0))).value() > 0);
  if ((!fits_int32(dtype) && dtype != DType::int64) || may_be_empty ||
      node.string_or("reduction", "none") != "none")
    return no_other_way(m);
  if (dtype == DType::int64) assume_32_bits(edit);
  Inputs inputs = node.inputs();
  for (size_t slot = first; slot < inputs.size(); ++slot) {
    const bool holds_data =
        slot == first || node.is("Concat") || node.is("Equal") || (slot == 2 && !node.is("Gather"));
    if (holds_data && inputs[slot]) inputs[slot] = cast(edit, inputs[slot], DType::int32);
  }
  const Value* result = edit.op(node.op(), inputs, node.attributes);
  if (!provider_makes(m, result)) return no_other_way(m);
  return replace_if_provider_makes(m, edit, cast(edit, result, m.dtype(node.output())));
}

}  // namespace graft::lowering
