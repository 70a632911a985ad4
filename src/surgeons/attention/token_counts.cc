#include "surgeons/attention/token_counts.h"

#include <algorithm>

#include "analysis/size_origins.h"
#include "graft/surgeon.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

// An integer input of the model with one element for each token, or null.
const Value* input_of_tokens(Analysis& analysis, const Value* query) {
  const Shape& shape = *analysis.shape(query);
  const SizeOrigins::Source* source = SizeOrigins::of(analysis).source_of(shape[1], query);
  const bool fits = source && &source->input->graph() == &query->graph() &&
                    is_integer(analysis.dtype(source->input)) &&
                    analysis.type(source->input).shape == Shape{shape[0], shape[1]};
  return fits ? source->input : nullptr;
}

// Whether it is the sum of `tokens` ones, made by comparing integers with themselves.
bool counts_elements(Analysis& analysis, const Node& sum, const Dim& tokens) {
  const Node* cast = produced_by(sum.input(0), "Cast");
  const Node* ones = cast ? produced_by(cast->input(0), "Equal") : nullptr;
  const Shape* shape = analysis.shape(sum.input(0));
  return ones && ones->input(0) == ones->input(1) && is_integer(analysis.dtype(ones->input(0))) &&
         shape && shape->size() == 2 && shape->back() == tokens &&
         analysis.of(sum).reduced_axes() == std::vector<size_t>{1};
}

Outcome remove_counts(Match& m, Edit& edit) {
  const Node& old = m.root();
  GRAFT_TRY(m.prove_shape(old.input(gqa::kQuery), "[B, S, _]"));
  if (!holds_only(m.analysis(), old.input(gqa::kNewTokens), m.dim("S")))
    return m.decline("padded-chunk", "{} may mark some of the new tokens as padding",
                     old.input(gqa::kNewTokens));
  if (old.input(gqa::kPositions))
    return m.decline("position-ids", "without it, a first prompt would use only the first of {}",
                     old.input(gqa::kPositions));
  if (m.dim("B") != 1 && m.dim("S") != 1) note_batch_limit(edit);
  Inputs inputs = old.inputs();
  inputs.resize(gqa::kNewTokens);
  return edit.replace(old, edit.copy_of(old, inputs));
}

void visit_counted(Rewriter& rewriter, const Node& node) {
  if (node.input(gqa::kNewTokens)) std::ignore = rewriter.rewrite(node, remove_counts);
}

}  // namespace

bool holds_only(Analysis& analysis, const Value* counts, const Dim& tokens) {
  if (const auto& contents = analysis.facts(counts).contents)
    return std::ranges::all_of(*contents, [&](const Dim& count) { return count == tokens; });
  if (const Node* spread = produced_by(counts, "Expand"))
    return holds_only(analysis, spread->input(0), tokens);
  const Node* sum = produced_by(counts, "ReduceSum");
  return sum && counts_elements(analysis, *sum, tokens);
}

const Value* token_counts(Edit& edit, const Value* query, bool on_device) {
  if (const Value* input = on_device ? input_of_tokens(edit.analysis(), query) : nullptr) {
    const Value* narrow = build::cast(edit, input, DType::int32);
    const Value* ones = build::cast(edit, edit.op("Equal", {narrow, narrow}), DType::int32);
    return build::reduce(edit, "ReduceSum", ones, {1}, false);
  }
  const Value* count = build::cast(edit, build::size_of(edit, query, 1), DType::int32);
  const Value* counts = edit.op("Expand", {count, build::size_of(edit, query, 0)});
  const Tensor* known = edit.analysis().constant(counts);
  return known ? edit.constant(*known) : counts;
}

void note_batch_limit(Edit& edit) {
  edit.note_limit(
      "continued-prompt-batch",
      "several new tokens after a past need a batch of 1, or the kernel stops with an error");
}

Surgeon remove_query_seqlens() {
  return {.name = "RemoveQuerySeqlens",
          .summary =
              "Takes query_seqlens out of GroupQueryAttention, for ONNX Runtime before 1.32 "
              "and the providers that lack it.",
          .declines = {"padded-chunk", "position-ids"},
          .run = Surgeon::visiting({{{gqa::kOp}, visit_counted}})};
}

}  // namespace graft::surgeons
