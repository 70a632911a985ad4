// `custom::PackedAttention(q, k, v, boundaries)` is an exporter's placeholder for attention within
// each sequence. It takes [batch, heads, tokens, size] and gives [batch, tokens, heads, size].
#include <algorithm>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/build.h"
#include "rewrite/interface.h"
#include "surgeons/attention/packed_attention.h"

namespace graft::surgeons {
namespace {

constexpr OpId kPlaceholder("PackedAttention", "custom");
constexpr size_t kBoundaries = 3;

Outcome prove_placeholder(Match& m) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"num_heads", "scale"}));
  if (node.input_count() != 4 || std::ranges::count(node.inputs(), nullptr) > 0 || !node.output() ||
      node.int_or("num_heads", 0) <= 0)
    return m.decline("malformed", "it must have four inputs, an output and num_heads");
  return m.prove_dtype(node.input(0), {DType::float32, DType::float16, DType::bfloat16});
}

Outcome to_packed(Match& m, Edit& edit) {
  const Node& old = m.root();
  GRAFT_TRY(prove_placeholder(m));
  Inputs operands;
  for (size_t slot = 0; slot < kBoundaries; ++slot)
    operands.push_back(as_token_rows(edit, old.input(slot)));
  assume_ordered_boundaries(edit);
  const Value* rows = packed_attention(edit, operands, old.input(kBoundaries), old.attributes);
  const Value* heads = build::reshape(edit, rows, {0, old.int_or("num_heads", 0), -1});
  return edit.replace(old.output(), build::unsqueeze(edit, heads, {0}));
}

// One pass attends within one sequence, and appends the result to those of the passes before.
void fill_loop_body(Edit::Subgraph body, const Node& old, const Inputs& operands, DType dtype) {
  const Type flag = {DType::boolean, Shape()}, rows = {dtype, Shape(3, Dim::blank())};
  const Value* index = body.input("index", {DType::int64, Shape()});
  const Value* go_on = body.input("go_on", flag);
  const Value* so_far = body.input("so_far", rows);

  const Value* one =
      body.op("Constant", {}, {{"value", Tensor::from_ints(DType::int64, {1}, {1})}});
  const Value* position = body.op("Reshape", {index, one});
  const Value* start = body.op("Gather", {operands[kBoundaries], position});
  const Value* end = body.op("Gather", {operands[kBoundaries], body.op("Add", {position, one})});
  Inputs pieces;
  for (size_t slot = 0; slot < kBoundaries; ++slot)
    pieces.push_back(body.op("Slice", {operands[slot], start, end, one}));
  const Value* attended = body.op(mha::kOp, pieces, old.attributes);
  body.output(go_on, flag);
  body.output(body.op("Concat", {so_far, attended}, {{"axis", int64_t{1}}}), rows);
}

Outcome to_loop(Match& m, Edit& edit) {
  const Node& old = m.root();
  GRAFT_TRY(prove_placeholder(m));
  if (m.opset() < 11) return m.decline("opset", "the loop needs opset 11");
  Inputs operands;
  for (size_t slot = 0; slot < kBoundaries; ++slot)
    operands.push_back(
        build::reshape(edit, build::transpose(edit, old.input(slot), {0, 2, 1, 3}), {0, 0, -1}));
  operands.push_back(build::cast(edit, old.input(kBoundaries), DType::int64));
  const Value* sequences =
      edit.op("Sub", {edit.op("Size", {operands.back()}), edit.scalar(DType::int64, 1)});
  const Value* no_rows = build::slice(edit, operands[2], 1, 0, 0);
  const Node& loop = edit.node("Loop", {sequences, nullptr, no_rows}, {}, {true});
  fill_loop_body(edit.subgraph(loop, "body", "sequence"), old, operands, m.dtype(old.input(0)));
  return edit.replace(old.output(),
                      build::reshape(edit, loop.output(), {0, 0, old.int_or("num_heads", 0), -1}));
}

void replace_placeholders(Rewriter& rewriter, const Rewrite& rewrite) {
  const Model& model = rewriter.model();
  bool replaced = false;
  for (const Graph* graph : graphs_under(model.graph()))
    for (const Node* node : graph->nodes())
      if (node->is(kPlaceholder) && node->is_linked() && rewriter.rewrite(*node, rewrite))
        replaced = true;
  if (!replaced) return;
  for (const Graph* graph : all_graphs(model))
    for (const Node* node : graph->nodes())
      if (node->domain == kPlaceholder.domain) return;
  restructure_model(rewriter, [](Edit& edit) {
    edit.remove_import(std::string(kPlaceholder.domain));
    edit.count_as(0);
  });
}

}  // namespace

Surgeon packed_attention_to_loop_mha() {
  return {.name = "PackedAttentionToLoopMHA",
          .summary =
              "Turns custom::PackedAttention into a Loop that runs MultiHeadAttention once for "
              "each sequence.",
          .declines = {"malformed", "unproven"},
          .run = [](Rewriter& rewriter) { replace_placeholders(rewriter, to_loop); }};
}

Surgeon packed_attention_to_packed_mha() {
  return {.name = "PackedAttentionToPackedMHA",
          .summary = "Turns custom::PackedAttention into PackedMultiHeadAttention.",
          .declines = {"malformed", "unproven"},
          .run = [](Rewriter& rewriter) { replace_placeholders(rewriter, to_packed); }};
}

}  // namespace graft::surgeons
