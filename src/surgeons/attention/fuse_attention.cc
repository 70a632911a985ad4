#include <cmath>

#include "ops/runtime_ops.h"
#include "rewrite/build.h"
#include "rewrite/raising.h"
#include "surgeons/attention/attention_edits.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kAttentionOpset = 23;

// All terms as one addend of rank 4, in `dtype` or in the wider one that a term has.
const Value* sum_of_terms(Edit& edit, const std::vector<MaskTerm>& terms, DType dtype) {
  Analysis& analysis = edit.analysis();
  for (const MaskTerm& term : terms)
    if (term.kind == MaskTerm::Kind::added &&
        bit_width(analysis.dtype(term.value)) > bit_width(dtype))
      dtype = analysis.dtype(term.value);
  const Value* sum = nullptr;
  for (const auto& [value, kind, fill] : terms) {
    const Value* shown = edit.scalar(dtype, 0);
    const Value* hidden = std::isinf(fill) ? edit.scalar(dtype, fill) : hiding_score(edit, dtype);
    const Value* addend =
        kind == MaskTerm::Kind::added
            ? build::cast(edit, value, dtype)
            : edit.op("Where", kind == MaskTerm::Kind::keeps ? Inputs{value, shown, hidden}
                                                             : Inputs{value, hidden, shown});
    sum = sum ? edit.op("Add", {sum, addend}) : addend;
  }
  Ints missing;
  while (missing.size() + analysis.shape(sum)->size() < 4) missing.push_back(std::ssize(missing));
  return build::unsqueeze(edit, sum, missing);
}

// The kernels broadcast a bias over batch and heads only, and turn a row of minus infinity into
// NaN.
const Value* kernel_bias(Edit& edit, const Value* sum, const Attention& attention, DType dtype) {
  const Value* floor = edit.scalar(edit.analysis().dtype(sum), -largest_finite(dtype));
  const Value* bias = build::cast(edit, edit.op("Max", {sum, floor}), dtype);
  const Shape& shape = *edit.analysis().shape(bias);
  if (shape[2] == attention.scores.queries && shape[3] == attention.scores.keys) return bias;
  const auto tokens = [&](const Heads& heads) {
    const Value* shared = build::size_from_inputs(edit, heads.sizes.tokens, heads.value);
    return shared ? shared : build::size_of(edit, heads.value, HeadSizes::token_axis(heads.layout));
  };
  return edit.op("Expand",
                 {bias, build::concat(edit, {tokens(attention.query), tokens(attention.key)}, 0)});
}

Heads zero_blind_rows(Edit& edit, const Value* sum, const Heads& result) {
  const Value* best =
      build::cast(edit, build::reduce(edit, "ReduceMax", sum, {3}, true), DType::float32);
  const Value* blind = edit.op("Equal", {best, edit.scalar(DType::float32, -HUGE_VAL)});
  const Value* zero = edit.scalar(edit.analysis().dtype(result.value), 0);
  return {edit.op("Where", {blind, zero, in_layout(edit, result, HeadLayout::by_head)}),
          HeadLayout::by_head, result.sizes};
}

// MultiHeadAttention has no groups.
const Value* repeated(Edit& edit, const Heads& heads, int64_t count) {
  const Value* by_head = in_layout(edit, heads, HeadLayout::by_head);
  if (heads.sizes.heads == count) return by_head;
  const Value* groups = edit.op("Expand", {build::unsqueeze(edit, by_head, {2}),
                                           edit.ints({count / heads.sizes.heads, 1, 1})});
  return build::reshape(edit, groups, {0, count, -1, heads.sizes.size});
}

Heads attend(Edit& edit, const Attention& attention, const Value* bias, bool standard) {
  const int64_t heads = attention.query.sizes.heads;
  const int64_t kv_heads = attention.key.sizes.heads;
  // Keys that are by head already, as a cache is, stay so.
  const bool by_head = attention.key.layout <= HeadLayout::by_head ||
                       attention.value.layout <= HeadLayout::by_head ||
                       (!standard && kv_heads != heads);
  const auto operand = [&](const Heads& own) {
    return by_head ? repeated(edit, own, standard ? kv_heads : heads)
                   : in_layout(edit, own, HeadLayout::merged);
  };
  const HeadLayout layout = standard && by_head ? HeadLayout::by_head : HeadLayout::merged;
  Inputs inputs = {in_layout(edit, attention.query, layout), operand(attention.key),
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

Outcome fuse(Match& m, Edit& edit) {
  Attention attention;
  GRAFT_TRY(read_attention(m.analysis(), m.root(), attention));
  const bool standard = m.opset() >= kAttentionOpset;
  GRAFT_TRY(raising::prove_available(m, "Attention", kAttentionOpset));
  // The operators hold their scale in float, which would cost a float64 result half its digits.
  GRAFT_TRY(
      m.prove_dtype(attention.query.value, {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(m.prove_same_dtype(attention.key.value, attention.query.value));
  GRAFT_TRY(m.prove_same_dtype(attention.value.value, attention.query.value));
  if (!(*attention.scale > 0))
    return m.decline("unsupported-form", "the scale {:g} is not positive", *attention.scale);

  MaskMeaning meaning;
  const bool understood =
      static_cast<bool>(interpret_mask(m.analysis(), attention.scores, meaning));
  const bool masked = !attention.scores.terms.empty() &&
                      (!understood || meaning.padding || meaning.causal || meaning.window);
  if (attention.softcap != 0 && (masked || !standard))
    return m.decline("softcap",
                     "MultiHeadAttention has no softcap, and some runtimes apply that of Attention "
                     "after the mask");

  const DType dtype = m.dtype(attention.query.value);
  const Value* sum = masked ? sum_of_terms(edit, attention.scores.terms, dtype) : nullptr;
  Heads result =
      attend(edit, attention, sum ? kernel_bias(edit, sum, attention, dtype) : nullptr, standard);
  // Under a mask that is understood, only a padded query can see no key.
  if (sum && attention.zeroes_blind_rows && !understood)
    result = zero_blind_rows(edit, sum, result);
  return replace_heads(edit, attention.output, result);
}

}  // namespace

Surgeon fuse_attention() {
  Pattern p;
  p.root(spelled_attention(p));
  return {
      .name = "FuseAttention",
      .summary = "Turns a spelled-out attention, whatever its mask, into one operator.",
      .options = {raising::runtime_ops_option("MultiHeadAttention", kAttentionOpset)},
      .declines = {"dtype", "opset", "softcap", "unproven", "unsupported-form", "used-elsewhere"},
      .rules = {{std::move(p), fuse}},
      .traits = {.attention = AttentionRole::raises}};
}

}  // namespace graft::surgeons
