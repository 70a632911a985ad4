#include "analysis/analysis.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {

Outcome causal_conv_with_state(Match& m, Edit& edit) {
  using namespace build;
  enum Slot : uint8_t { kInput, kWeight, kBias, kPast, kSlotCount };
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(
      node, {"activation", "channels_last", "dilation", "ndim", "state_window"}));
  GRAFT_TRY(prove_unset(m, {"state_window"}));
  GRAFT_TRY(prove_inputs(m, {kInput, kWeight}, kSlotCount));
  DType dtype = {};
  GRAFT_TRY(read_float_type(m, {kInput, kWeight}, dtype));
  GRAFT_TRY(m.prove_shape(node.input(kWeight), "[_, 1, _]"));
  const bool channels_last = node.int_or("channels_last", 0) != 0;
  if (channels_last) GRAFT_TRY(m.prove_shape(node.input(kInput), "[_, _, _]"));
  const auto channels = static_size(edit, node.input(kWeight), 0);
  const auto taps = static_size(edit, node.input(kWeight), 2);
  if (!channels || !taps)
    return m.decline("unproven", "{} must have fixed sizes", m.describe(node.input(kWeight)));
  int64_t dilation = 1;
  if (node.attribute("dilation")) GRAFT_TRY(read_count(m, "dilation", dilation));
  const std::string_view activation = node.string_or("activation", "none");
  if (activation != "none" && activation != "silu" && activation != "swish")
    return m.decline("malformed", "{} has no activation {}", node, quote(activation));

  const auto turned = [&](const Value* x) {
    return channels_last ? transpose(edit, x, {0, 2, 1}) : x;
  };
  const int64_t history = (*taps - 1) * dilation;
  const Value* x = turned(node.input(kInput));
  x = node.input(kPast) ? concat(edit, {turned(node.input(kPast)), x}, 2)
                        : edit.op("Pad", {x, edit.ints({0, 0, history, 0, 0, 0})});
  Attributes attributes = {{"group", *channels}};
  if (dilation != 1) attributes.push_back({"dilations", Ints{dilation}});
  const Value* y =
      edit.op("Conv", {x, node.input(kWeight), node.input(kBias)}, std::move(attributes));
  if (activation != "none") y = edit.op("Mul", {y, edit.op("Sigmoid", {y})});
  const Value* present = slice(edit, x, 2, -history, history == 0 ? 0 : INT64_MAX);
  return replace_outputs(m, edit, {turned(y), turned(present)});
}

}  // namespace graft::lowering
