#include "rewrite/build.h"
#include "surgeons/lowering/lowering.h"

namespace graft::lowering {

// As torch spells it, which more runtimes have kernels for than GroupNormalization.
Outcome group_norm(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"activation", "channels_last", "epsilon", "groups"}));
  GRAFT_TRY(prove_inputs(m, {0, 1, 2}, 3));
  int64_t groups = 0;
  DType dtype = {};
  GRAFT_TRY(read_count(m, "groups", groups));
  GRAFT_TRY(read_float_type(m, {0}, dtype));

  const bool channels_last = node.int_or("channels_last", 1) != 0;
  const Value* x = node.input(0);
  if (channels_last) x = build::transpose(edit, x, {0, 3, 1, 2});
  const auto for_each_group = [&](double number) {
    return edit.op("Expand", {edit.scalar(dtype, number), edit.ints({groups})});
  };
  const auto for_each_channel = [&](size_t slot) {
    return build::unsqueeze(edit, build::cast(edit, node.input(slot), dtype), {1, 2});
  };
  const Value* units =
      edit.op("InstanceNormalization",
              {build::reshape(edit, x, {0, groups, -1}), for_each_group(1), for_each_group(0)},
              {{"epsilon", node.float_or("epsilon", 1e-5F)}});
  const Value* y = edit.op("Reshape", {units, edit.op("Shape", {x})});
  y = edit.op("Add", {edit.op("Mul", {y, for_each_channel(1)}), for_each_channel(2)});
  if (node.int_or("activation", 0) != 0) y = edit.op("Mul", {y, edit.op("Sigmoid", {y})});
  return replace_outputs(m, edit, {channels_last ? build::transpose(edit, y, {0, 2, 3, 1}) : y});
}

}  // namespace graft::lowering
