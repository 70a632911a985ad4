#include "recognition/rotation.h"
#include "rewrite/build.h"
#include "rewrite/raising.h"
#include "surgeons/attention/attention_edits.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kRotaryOpset = 23;

// As [batch, tokens, pairs].
const Value* per_token(Edit& edit, const Angles& angles, const Rotation& rotation,
                       const Value* grid) {
  const Shape& shape = *edit.analysis().shape(angles.value);
  const int64_t pairs = rotation.width / 2;
  const Value* value = angles.value;
  if (shape.back() != pairs)
    value = edit.op("Slice", {value, edit.ints({0}), edit.ints({pairs * angles.column_step}),
                              edit.ints({-1}), edit.ints({angles.column_step})});
  if (shape.size() != 3 || angles.batch_axis.value_or(0) != 0 ||
      angles.token_axis.value_or(1) != 1) {
    Ints spare;
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis)
      if (axis != angles.batch_axis && axis != angles.token_axis)
        spare.push_back(static_cast<int64_t>(axis));
    Ints missing;
    if (!angles.batch_axis) missing.push_back(0);
    if (!angles.token_axis) missing.push_back(1);
    value = build::unsqueeze(edit, build::squeeze(edit, value, spare), missing);
  }
  const HeadSizes& sizes = rotation.input.sizes;
  if (edit.analysis().type(value).shape == Shape{sizes.batch, sizes.tokens, pairs}) return value;
  return edit.op("Expand", {value, build::concat(edit, {grid, edit.ints({1})}, 0)});
}

// The rotation moves in front of the split into heads where it can, as the attention kernels
// take merged heads.
Heads earliest_input(Edit& edit, const Heads& input) {
  const Element start{input.value, input.sizes.index(input.layout, input.sizes.variables())};
  const std::optional<Heads> source =
      trace_heads(edit.analysis(), start, input.sizes, LookThrough::moves);
  return source && source->sizes.heads == input.sizes.heads ? *source : input;
}

// `operands` are those of the operator, with the first left open.
Outcome rotate(Edit& edit, const Rotation& rotation, OpId op, Inputs operands) {
  const HeadSizes& sizes = rotation.input.sizes;
  operands[0] = in_layout(edit, earliest_input(edit, rotation.input), HeadLayout::merged);
  Attributes attributes = {{"num_heads", sizes.heads},
                           {"interleaved", int64_t{rotation.interleaved}}};
  if (rotation.width != sizes.size) attributes.push_back({"rotary_embedding_dim", rotation.width});
  const Element output{rotation.output, sizes.index(rotation.input.layout, sizes.variables())};
  return replace_heads(edit, output,
                       {edit.op(op, operands, std::move(attributes)), HeadLayout::merged, sizes});
}

Outcome fuse_spelled(Match& m, Edit& edit) {
  Rotation rotation;
  GRAFT_TRY(read_rotation(m.analysis(), m.root().output(), rotation));
  const bool standard = raising::uses_standard(m, "RotaryEmbedding", kRotaryOpset);
  GRAFT_TRY(raising::prove_available(m, "RotaryEmbedding", kRotaryOpset));
  widen_to_whole_heads(m.analysis(), rotation);

  const Value* batch = build::size_of(edit, rotation.input.value, 0);
  // Read from the inputs where it can be, so that all layers share their angles.
  const Heads& input = rotation.input;
  const Value* tokens = build::size_from_inputs(edit, input.sizes.tokens, input.value);
  if (!tokens) tokens = build::size_of(edit, input.value, HeadSizes::token_axis(input.layout));
  const Value* grid = build::concat(edit, {batch, tokens}, 0);
  const Value* cos = per_token(edit, rotation.cos, rotation, grid);
  const Value* sin = per_token(edit, rotation.sin, rotation, grid);
  if (standard) return rotate(edit, rotation, "RotaryEmbedding", {nullptr, cos, sin});

  // ONNX Runtime's operator looks its angles up, so each token gets a row of its own.
  const Value* count = build::squeeze(edit, edit.op("Mul", {batch, tokens}), {0});
  const Value* rows =
      edit.op("Range", {edit.scalar(DType::int64, 0), count, edit.scalar(DType::int64, 1)});
  const Ints table = {-1, rotation.width / 2};
  return rotate(edit, rotation, ms("RotaryEmbedding"),
                {nullptr, edit.op("Reshape", {rows, grid}), build::reshape(edit, cos, table),
                 build::reshape(edit, sin, table)});
}

// An operator that an exporter put after the split into heads, or around part of each.
Outcome move_operator(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"interleaved", "num_heads", "rotary_embedding_dim"}));
  GRAFT_TRY(m.prove_shape(node.input(0), "[B, N, S, D]"));
  const HeadSizes sizes{m.dim("B"), m.dim("N").value().value_or(0), m.dim("S"),
                        m.dim("D").value().value_or(0)};
  if (sizes.heads == 0 || sizes.size == 0)
    return m.decline("unproven", "the heads of {} must be known in number and size",
                     m.describe(node.input(0)));
  const int64_t partial = node.int_or("rotary_embedding_dim", 0);
  Rotation rotation{{node.input(0), HeadLayout::by_head, sizes},
                    node.output(),
                    partial ? partial : sizes.size,
                    node.int_or("interleaved", 0) != 0};
  const bool widened = !partial && widen_to_whole_heads(m.analysis(), rotation);
  if (!widened && earliest_input(edit, rotation.input).layout <= HeadLayout::by_head)
    return m.decline("no-gain", "{} does not come from heads that are laid out by token",
                     node.input(0));
  return rotate(edit, rotation, node.op(), node.inputs());
}

// Only the outline is matched here: what the data movement does is for `read_rotation` to find.
Pattern spelled_outline() {
  Pattern p;
  const auto any = [&](OpId op) { return p.op(op, {rest}); };
  const auto stacked = [&](Var a, Var b) {
    const Var pairs = p.op("Concat", {p.op("Unsqueeze", {a, rest}), p.op("Unsqueeze", {b, rest})});
    return p.op("Reshape", {pairs, rest});
  };
  const auto products = [&](OpId op) { return p.op(op, {any("Mul"), any("Mul")}); };
  const Var negated = p.any_of(
      {p.op("Unsqueeze", {any("Neg"), rest}), p.op("Reshape", {any("Neg"), rest}), any("Neg")});
  const Var swapped = p.op("Concat", {negated, p.value("first")});
  const Var turned = p.optional("Cast", p.any_of({swapped, p.op("Reshape", {swapped, rest})}));
  p.root(p.any_of({p.op("Add", {any("Mul"), p.op("Mul", {turned, p.value("sin")})}),
                   p.op("Concat", {products("Sub"), products("Add")}),
                   stacked(products("Sub"), products("Add"))}));
  return p;
}

Pattern misplaced_operator() {
  Pattern p;
  const Var heads = p.op("Transpose", {rest});
  const Var piece = p.any_of({heads, p.op("Split", {rest}), p.op("Split", {rest}, 1)});
  p.root("RotaryEmbedding", {p.any_of({heads, p.op("Slice", {piece, rest})}), rest});
  return p;
}

}  // namespace

Surgeon fuse_rotary_embedding() {
  return {.name = "FuseRotaryEmbedding",
          .summary =
              "Turns a spelled-out rotation into RotaryEmbedding, and places it before the tensor "
              "is split into heads.",
          .options = {raising::runtime_ops_option("RotaryEmbedding", kRotaryOpset)},
          .declines = {"no-gain", "not-a-rotation", "opset", "shape-mismatch", "unproven"},
          .rules = {{spelled_outline(), fuse_spelled}, {misplaced_operator(), move_operator}}};
}

}  // namespace graft::surgeons
