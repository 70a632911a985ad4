#include <cmath>

#include "ir/symbolic.h"
#include "ops/provider_kernels.h"
#include "ops/runtime_ops.h"
#include "recognition/attention_outline.h"
#include "rewrite/build.h"
#include "rewrite/matcher.h"
#include "rewrite/raising.h"
#include "surgeons/attention/attention_bias.h"
#include "surgeons/attention/attention_edits.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kAttentionOpset = 23;

// MultiHeadAttention has no groups.
const Value* repeated(Edit& edit, const Heads& heads, int64_t count) {
  const Value* by_head = in_layout(edit, heads, HeadLayout::by_head);
  if (heads.sizes.heads == count) return by_head;
  const Value* groups = edit.op("Expand", {build::unsqueeze(edit, by_head, {2}),
                                           edit.ints({count / heads.sizes.heads, 1, 1})});
  return build::reshape(edit, groups, {0, count, -1, heads.sizes.size});
}

Heads attend(Edit& edit, const Attention& attention, const Heads& query, const Value* bias,
             bool standard) {
  const int64_t heads = attention.query.sizes.heads;
  const int64_t kv_heads = attention.key.sizes.heads;
  // Keys that are by head already, as a cache is, stay so.
  const bool by_head = attention.key.layout <= HeadLayout::by_head ||
                       attention.value.layout <= HeadLayout::by_head ||
                       (!standard && kv_heads != heads);
  // MultiHeadAttention takes them by head only if they have one size.
  const bool merges = !standard && attention.key.sizes.size != attention.value.sizes.size;
  const auto operand = [&](const Heads& own) {
    if (!by_head || (merges && kv_heads == heads)) return in_layout(edit, own, HeadLayout::merged);
    Heads all = {repeated(edit, own, standard ? kv_heads : heads), HeadLayout::by_head, own.sizes};
    all.sizes.heads = heads;
    return merges ? in_layout(edit, all, HeadLayout::merged) : all.value;
  };
  const HeadLayout layout = standard && by_head ? HeadLayout::by_head : HeadLayout::merged;
  Inputs inputs = {in_layout(edit, query, layout), operand(attention.key),
                   operand(attention.value)};
  inputs.resize(standard ? 3 : size_t{mha::kBias});
  inputs.push_back(bias);

  Attributes attributes = {{"scale", static_cast<float>(*attention.scale)}};
  if (attention.softcap != 0)
    attributes.push_back({"softcap", static_cast<float>(attention.softcap)});
  if (!standard) attributes.push_back({"num_heads", heads});
  if (standard && !by_head)
    attributes.insert(attributes.end(), {{"q_num_heads", heads}, {"kv_num_heads", kv_heads}});
  return {edit.op(standard ? OpId("Attention") : mha::kOp, inputs, std::move(attributes)), layout,
          attention.output_sizes()};
}

// From [batch * heads, queries, keys] to the four axes that the operators take.
void split_merged_terms(Edit& edit, Attention& attention) {
  const Heads& query = attention.query;
  for (const size_t index : attention.merged_terms) {
    const Value*& term = attention.scores.terms[index].value;
    const Value* shape = build::concat(
        edit, {build::size_of(edit, query.value, 0), edit.ints({query.sizes.heads, 0, 0})}, 0);
    term = edit.op("Reshape", {build::unsqueeze(edit, term, {1}), shape});
  }
}

// A standard operator that only has a mask can be written anew, as if it were spelled out.
Outcome prove_is_plain_operator(Match& m, Attention& attention) {
  if (attention.has_cache() || attention.scores.causal)
    return m.decline("unsupported-form", "it is causal or has a cache");
  // The operator hides the keys that a mask is too short for, where a bias would be broadcast.
  m.bind("T", attention.scores.keys);
  for (const MaskTerm& term : attention.scores.terms)
    GRAFT_TRY(m.prove_shape(term.value, "[..., T]"));
  if (!attention.scale) attention.scale = 1 / std::sqrt(attention.query.sizes.size);
  return Outcome::ok();
}

Outcome fuse(Match& m, Edit& edit) {
  const bool is_operator = m.root().is("Attention");
  if (!is_operator && !m.root().is("MatMul"))
    return m.decline("unsupported-form", "graft reads only attentions that are made of MatMul");
  Attention attention{.takes_merged_terms = true};
  GRAFT_TRY(read_attention(m.analysis(), m.root(), attention));
  if (is_operator) GRAFT_TRY(prove_is_plain_operator(m, attention));
  if (attention.sinks)
    return m.decline("sinks", "it has sinks, which only GroupQueryAttention takes");
  const bool standard = raising::uses_standard(m, "Attention", kAttentionOpset);
  GRAFT_TRY(raising::prove_available(m, "Attention", kAttentionOpset));
  // The operators hold their scale in float, which would cost a float64 result half its digits.
  GRAFT_TRY(
      m.prove_dtype(attention.query.value, {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(m.prove_same_dtype(attention.key.value, attention.query.value));
  GRAFT_TRY(m.prove_same_dtype(attention.value.value, attention.query.value));
  if (!(*attention.scale > 0))
    return m.decline("unsupported-form", "the scale {:g} is not positive", *attention.scale);

  // Keys that are no fewer than the queries run out only where the whole input is empty.
  if (const Dim& keys = attention.scores.keys;
      standard && !proved_at_most(1, keys) && !proved_at_most(attention.scores.queries, keys)) {
    if (keys == 0) return m.decline("unsupported-form", "it has no keys, which Attention refuses");
    edit.note_limit("no-keys",
                    "an attention needs at least one key, or the kernel stops with an error");
  }

  split_merged_terms(edit, attention);
  MaskMeaning meaning;
  const bool understood =
      static_cast<bool>(interpret_mask(m.analysis(), attention.scores, meaning));
  const bool masked = !attention.scores.terms.empty() &&
                      (!understood || meaning.padding || meaning.causal || meaning.window);
  if (attention.softcap != 0 && (masked || !standard))
    return m.decline("softcap",
                     "MultiHeadAttention has no softcap, and some runtimes apply that of Attention "
                     "after the mask");

  if (!masked)
    return replace_heads(edit, attention.output,
                         attend(edit, attention, attention.query, nullptr, standard));
  AttentionBias mask(edit, attention, understood ? &meaning : nullptr, standard);
  GRAFT_TRY(mask.prove_faithful());
  const Value* bias = mask.bias();
  const Heads result = mask.restored(attend(edit, attention, mask.query(), bias, standard));
  return replace_heads(edit, attention.output, result);
}

// One with a past is left to AttentionToGroupQueryAttention.
void replace_missing_kernel(Rewriter& rewriter, const Node& node) {
  constexpr size_t kPastKeySlot = 4;
  if (rewriter.options().get<bool>("runtime_ops") && !node.input(kPastKeySlot) &&
      !provider_runs(rewriter.provider(), "Attention", DType::undefined,
                     node.graph().opsets().version()))
    std::ignore = rewriter.rewrite(node, fuse);
}

}  // namespace

Surgeon fuse_attention() {
  Pattern p;
  p.root(spelled_attention(p));
  // One that the pattern passes over is tried too, so that its decline names it.
  const auto try_the_rest = [p](Rewriter& rewriter, const Node& softmax) {
    const Node* product = product_weighted_by(softmax);
    if (product && &product->graph() == &softmax.graph() &&
        !for_each_match(p, *product, rewriter.analysis(), [](const auto&) { return true; }))
      std::ignore = rewriter.rewrite(*product, fuse);
  };
  return {.name = "FuseAttention",
          .summary = "Turns a spelled-out attention, whatever its mask, into one operator.",
          .options = {raising::runtime_ops_option("MultiHeadAttention", kAttentionOpset)},
          .declines = {"dtype", "opset", "padding-is-read", "sinks", "softcap", "unproven",
                       "unsupported-form", "used-elsewhere", "weak-mask"},
          .rules = {{std::move(p), fuse}},
          .run = Surgeon::visiting(
              {{{"Softmax"}, try_the_rest}, {{"Attention"}, replace_missing_kernel}}),
          .traits = {.attention = AttentionRole::raises, .out_of_scope = {"sinks"}}};
}

}  // namespace graft::surgeons
