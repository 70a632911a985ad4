#include "graft/surgeon.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "recognition/head_norm.h"
#include "surgeons/attention/attention_edits.h"

namespace graft::surgeons {
namespace {

struct HeadNorm {
  Heads input;
  const Value* gamma = nullptr;
  float epsilon = 0;
};

// The norm behind whatever only moves `value`. This only proposes it.
const Node* norm_before(Analysis& analysis, const Value* value) {
  const Shape* shape = analysis.shape(value);
  if (!shape) return nullptr;
  const Node* norm =
      norm_of_last_axis(analysis, trail(analysis, {value, free_index(*shape)}).back().value);
  return norm && !norm->is("LayerNormalization") ? norm : nullptr;
}

Outcome read_head_norm(Match& m, size_t slot, int64_t heads, HeadNorm& found) {
  Analysis& analysis = m.analysis();
  const Value* merged = m.root().input(slot);
  const Node& norm = *norm_before(analysis, merged);
  GRAFT_TRY(m.prove_shape(merged, "[B, S, _]"));
  const int64_t width = m.shape(merged)->back().value().value_or(0);
  const HeadSizes sizes{m.dim("B"), heads, m.dim("S"), heads > 0 ? width / heads : 0};
  const Shape variables = sizes.variables();
  const Element source =
      trail(analysis, {merged, sizes.index(HeadLayout::merged, variables)}).back();
  std::optional<Heads> input;
  if (sizes.size > 0 && source.value == norm.output() && source.index.back() == variables.back() &&
      m.shape(source.value)->back() == sizes.size)
    input = trace_heads(analysis, {norm.input(0), source.index}, sizes, LookThrough::moves);
  if (!input || input->sizes.heads != heads)
    return m.decline("not-by-head", "{} does not normalize each of {} heads by itself", norm,
                     heads);

  GRAFT_TRY(m.prove_attributes_among(norm, {"axis", "epsilon", "stash_type"}));
  GRAFT_TRY(m.prove_shape(norm.input(1), text("[{}]", sizes.size)));
  for (const Value* operand : {norm.input(0), norm.input(1)})
    GRAFT_TRY(m.prove_same_dtype(operand, merged));
  if (const int64_t stash = norm.int_or("stash_type", 1); stash != 1)
    return m.decline("stash-type", "{} computes in {}, and the kernel in float", norm,
                     static_cast<DType>(stash));
  found = {*input, norm.input(1), norm.float_or("epsilon", 1e-5F)};
  return Outcome::ok();
}

Outcome take_in_norms(Match& m, Edit& edit) {
  const Node& old = m.root();
  HeadNorm query, key;
  GRAFT_TRY(read_head_norm(m, gqa::kQuery, old.int_or("num_heads", 0), query));
  GRAFT_TRY(read_head_norm(m, gqa::kKey, old.int_or("kv_num_heads", 0), key));
  if (query.epsilon != key.epsilon || !(query.epsilon > 0))
    return m.decline("epsilon", "the kernel needs one positive epsilon, not {} and {}",
                     query.epsilon, key.epsilon);

  Inputs inputs = old.inputs();
  inputs.resize(std::max<size_t>(inputs.size(), gqa::kKeyNorm + 1));
  inputs[gqa::kQuery] = in_layout(edit, query.input, HeadLayout::merged);
  inputs[gqa::kKey] = in_layout(edit, key.input, HeadLayout::merged);
  inputs[gqa::kQueryNorm] = query.gamma;
  inputs[gqa::kKeyNorm] = key.gamma;
  edit.note_limit("norms-kernel",
                  "GroupQueryAttention with norms needs a recent CUDA or WebGPU kernel; the CPU's "
                  "stops with an error");
  const Attributes epsilons = {
      {"qk_norm_epsilon", query.epsilon}, {"q_norm_epsilon", {}}, {"k_norm_epsilon", {}}};
  return edit.replace(old, edit.copy_of(old, inputs, epsilons));
}

void visit_normalized(Rewriter& rewriter, const Node& node) {
  if (!node.input(gqa::kQueryNorm) && !node.input(gqa::kKeyNorm) &&
      norm_before(rewriter.analysis(), node.input(gqa::kQuery)) &&
      norm_before(rewriter.analysis(), node.input(gqa::kKey)))
    std::ignore = rewriter.rewrite(node, take_in_norms);
}

}  // namespace

Surgeon fuse_group_query_attention_norms() {
  return {.name = "FuseGroupQueryAttentionNorms",
          .summary = "Moves the RMS norms of query and key heads into GroupQueryAttention.",
          .declines = {"epsilon", "not-by-head", "shape-mismatch", "stash-type"},
          .run = Surgeon::visiting({{{gqa::kOp}, visit_normalized}})};
}

}  // namespace graft::surgeons
