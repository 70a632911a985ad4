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
  const Value* rows = packed_attention(edit, operands, old.input(kBoundaries), old.attributes);
  const Value* heads = build::reshape(edit, rows, {0, old.int_or("num_heads", 0), -1});
  return edit.replace(old.output(), build::unsqueeze(edit, heads, {0}));
}

// One pass attends within one sequence, and appends the result to those of the passes before.
Graph* loop_body(Rewriter& rewriter, Node& loop, const std::vector<Value*>& operands,
                 Attributes attributes, DType dtype) {
  Graph& body = *rewriter.model().make_graph(loop.graph().opsets(), &loop);
  body.name = "sequence";
  const auto name = [&](std::string_view role) {
    return rewriter.unique_name(text("{}/{}", label(loop), role));
  };
  const auto input = [&](std::string_view role, Type type) {
    Value* value = body.make_value(name(role));
    value->declared = {std::move(type)};
    body.insert_input(body.inputs().size(), value);
    return value;
  };
  const auto op = [&](OpId id, const std::vector<Value*>& inputs, Attributes given = {}) {
    return insert_node(body.sink(), id, inputs, name(id.type), std::move(given));
  };
  Value* index = input("index", {DType::int64, Shape()});
  Value* go_on = input("go_on", {DType::boolean, Shape()});
  Value* so_far = input("so_far", {dtype, Shape(3, Dim::blank())});

  Value* one = op("Constant", {}, {{"value", Tensor::from_ints(DType::int64, {1}, {1})}});
  Value* position = op("Reshape", {index, one});
  Value* start = op("Gather", {operands[kBoundaries], position});
  Value* end = op("Gather", {operands[kBoundaries], op("Add", {position, one})});
  std::vector<Value*> pieces;
  for (size_t slot = 0; slot < kBoundaries; ++slot)
    pieces.push_back(op("Slice", {operands[slot], start, end, one}));
  Value* attended = op(mha::kOp, pieces, std::move(attributes));
  body.add_output(op("Identity", {go_on}), go_on->declared);
  body.add_output(op("Concat", {so_far, attended}, {{"axis", int64_t{1}}}), so_far->declared);
  return &body;
}

// An edit stages no graphs, so it leaves a placeholder over [batch, tokens, heads * size].
Outcome stage_around_loop(Match& m, Edit& edit, const Value*& result) {
  const Node& old = m.root();
  GRAFT_TRY(prove_placeholder(m));
  if (m.opset() < 11) return m.decline("opset", "the loop needs opset 11");
  Inputs inputs;
  for (size_t slot = 0; slot < kBoundaries; ++slot)
    inputs.push_back(
        build::reshape(edit, build::transpose(edit, old.input(slot), {0, 2, 1, 3}), {0, 0, -1}));
  inputs.push_back(build::cast(edit, old.input(kBoundaries), DType::int64));
  inputs.push_back(
      edit.op("Sub", {edit.op("Size", {inputs.back()}), edit.scalar(DType::int64, 1)}));
  inputs.push_back(build::slice(edit, inputs[2], 1, 0, 0));
  result = edit.node(kPlaceholder, inputs, {}, {true}).output();
  return edit.replace(old.output(),
                      build::reshape(edit, result, {0, 0, old.int_or("num_heads", 0), -1}));
}

void to_loop(Rewriter& rewriter, const Node& old) {
  const Value* result = nullptr;
  const DType dtype = rewriter.analysis().dtype(old.input(0));
  if (!rewriter.rewrite(old,
                        [&](Match& m, Edit& edit) { return stage_around_loop(m, edit, result); }) ||
      result->uses().empty())
    return;
  Node& reader = *result->uses().front().node;
  Value& stand_in = *reader.input(0);
  const std::vector<Value*> inputs = reads_of(*stand_in.producer());
  Value* joined = insert_node(reader, "Loop", {inputs[4], nullptr, inputs[5]}, stand_in.name);
  Node& loop = *joined->producer();
  loop.attributes.push_back({"body", loop_body(rewriter, loop, inputs, old.attributes, dtype)});
  redirect_uses(stand_in, *joined);
  erase_unused({&stand_in});
  if (Opsets& opsets = rewriter.model().opsets; opsets.version(kMicrosoftDomain) == 0)
    opsets.imports.push_back({std::string(kMicrosoftDomain), 1});
}

void replace_placeholders(Rewriter& rewriter, void (*replace)(Rewriter&, const Node&)) {
  Model& model = rewriter.model();
  bool found = false;
  for (Graph* graph : graphs_under(model.graph())) {
    for (const Node* node : graph->nodes()) {
      if (!node->is(kPlaceholder) || !node->is_linked()) continue;
      replace(rewriter, *node);
      found = true;
    }
  }
  if (!found) return;
  for (const Graph* graph : all_graphs(model))
    for (const Node* node : graph->nodes())
      if (node->domain == kPlaceholder.domain) return;
  std::erase_if(model.opsets.imports,
                [](const Opsets::Import& import) { return import.domain == kPlaceholder.domain; });
}

}  // namespace

Surgeon packed_attention_to_loop_mha() {
  return {.name = "PackedAttentionToLoopMHA",
          .summary =
              "Turns custom::PackedAttention into a Loop of MultiHeadAttention, a pass for "
              "each sequence.",
          .declines = {"malformed", "unproven"},
          .run = [](Rewriter& rewriter) { replace_placeholders(rewriter, to_loop); }};
}

Surgeon packed_attention_to_packed_mha() {
  return {.name = "PackedAttentionToPackedMHA",
          .summary = "Turns custom::PackedAttention into PackedMultiHeadAttention.",
          .declines = {"malformed", "unproven"},
          .run = [](Rewriter& rewriter) {
            replace_placeholders(rewriter, [](Rewriter& each, const Node& node) {
              std::ignore = each.rewrite(node, to_packed);
            });
          }};
}

}  // namespace graft::surgeons
