#include "rewrite/build.h"
#include "surgeons/lowering/lowering.h"

namespace graft::surgeons {
namespace {

using namespace lowering;

Outcome to_min_max(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"min", "max"}));
  GRAFT_TRY(prove_inputs(m, {0}, 3));
  const Value* y = node.input(0);
  if (const auto* dtypes = m.options().find<std::vector<DType>>("dtypes"))
    GRAFT_TRY(m.prove_dtype(y, *dtypes));
  DType dtype = m.dtype(y);
  // Before opset 11 the bounds are attributes.
  if (!node.attributes.empty()) GRAFT_TRY(read_float_type(m, {0}, dtype));

  // ONNX Runtime has had Clip for the narrow integers for longer than Min and Max.
  const bool widen = is_integer(dtype) && bit_width(dtype) < 32;
  const auto widened = [&](const Value* x) {
    return widen ? build::cast(edit, x, DType::int32) : x;
  };
  const auto limit = [&](OpId op, size_t slot, std::string_view attribute) {
    const auto* number = node.find<float>(attribute);
    if (const Value* bound = number ? edit.scalar(dtype, *number) : node.input(slot))
      y = edit.op(op, {widened(y), widened(bound)});
  };
  // In this order the upper bound wins where the two cross, as it does in Clip.
  limit("Max", 1, "min");
  limit("Min", 2, "max");
  return replace_outputs(m, edit, {widen ? build::cast(edit, y, dtype) : y});
}

}  // namespace

Surgeon clip_to_min_max() {
  return {
      .name = "ClipToMinMax",
      .summary = "Turns Clip into Max and Min.",
      .options = {{"dtypes", OptionType::dtypes, "", "The dtypes to do it for; by default, all."}},
      .declines = {"dtype", "malformed", "unproven"},
      .run = lowering_each({{"Clip", to_min_max}}),
      .traits = {.olive_defaults = {{"dtypes", "[BFLOAT16]"}}}};
}

}  // namespace graft::surgeons
