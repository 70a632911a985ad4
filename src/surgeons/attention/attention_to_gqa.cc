#include <algorithm>

#include "ir/symbolic.h"
#include "ops/runtime_ops.h"
#include "recognition/padding_flow.h"
#include "recognition/pointwise.h"
#include "recognition/rotary_op.h"
#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"
#include "surgeons/attention/gqa_inputs.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

// The kernel may lay the cache out in its own way, and in a shared buffer it is longer than the
// keys.
Outcome prove_cache_is_private(Match& m, const Cache& cache) {
  if (cache.past->producer())
    return m.decline("computed-past", "the past {} is computed by {}", cache.past,
                     *cache.past->producer());
  for (const Value* held : cache.own_reads.empty() ? Inputs{cache.present} : cache.own_reads) {
    for (const Use& use : held ? held->uses() : std::vector<Use>()) {
      const Node& reader = *use.node;
      const bool returns = &reader == &reader.graph().sink() ||
                           (reader.is("Identity") && reader.output()->is_output() &&
                            reader.output()->uses().size() == 1);
      const bool is_own = &reader == &m.root() ||
                          std::ranges::count(cache.own_reads, reader.output()) > 0 ||
                          (!cache.own_reads.empty() && held == cache.own_reads.front() &&
                           reader.is("MatMul") && held->uses().size() == 1);
      if (!is_own && !reader.is("Shape") && !(returns && held == cache.present))
        return m.decline("shared-cache", "the cache {} is also read by {}", cache.present, reader);
    }
  }
  return Outcome::ok();
}

Outcome prove_kernel_fits(Match& m, const Attention& attention) {
  if (!attention.has_cache()) return m.decline("no-cache", "it appends to no past keys and values");
  const auto* dtypes = m.options().find<std::vector<DType>>("supported_dtypes");
  GRAFT_TRY(m.prove_dtype(attention.query.value, dtypes && !dtypes->empty()
                                                     ? *dtypes
                                                     : find_runtime_op(gqa::kOp)->dtypes));
  for (const Value* other : {attention.key.value, attention.value.value, attention.key_cache.past,
                             attention.value_cache.past})
    GRAFT_TRY(m.prove_same_dtype(other, attention.query.value));

  const HeadSizes& query = attention.query.sizes;
  if (query.size % 8 != 0 || query.size != attention.value.sizes.size)
    return m.decline("head-size",
                     "the kernel needs one head size that is a multiple of 8, not {} and {}",
                     query.size, attention.value.sizes.size);
  for (const Heads* heads : {&attention.key, &attention.value}) {
    const Truth same =
        equal(Shape{heads->sizes.batch, heads->sizes.tokens}, Shape{query.batch, query.tokens});
    if (same != Truth::yes)
      return m.decline(same == Truth::no ? "shape-mismatch" : "unproven",
                       "{} must have the batch and tokens of {}", m.describe(heads->value),
                       m.describe(attention.query.value));
  }
  if (proved_at_most(2, query.batch) && proved_at_most(2, query.tokens) &&
      proved_at_most(1, attention.past_length))
    return m.decline(
        "kernel-limit",
        "the kernel takes several new tokens after a past only in a batch of 1, not {}",
        query.batch);
  // To the kernel, a scale of 0 means the default.
  if (!(attention.scale.value_or(1) > 0) || !(attention.softcap >= 0))
    return m.decline("unsupported-form", "the scale must be positive and the softcap not negative");
  GRAFT_TRY(prove_cache_is_private(m, attention.key_cache));
  return prove_cache_is_private(m, attention.value_cache);
}

// The kernel rotates by each token's place in the cache. Null unless the positions are proved to
// be those, or are an input that may be assumed to hold them.
std::optional<std::pair<TableRotation, const Value*>> rotation_for_kernel(
    Match& m, Edit& edit, const Attention& attention, bool may_assume) {
  Analysis& analysis = m.analysis();
  const auto read = [&](const Heads& heads) {
    const Node* node =
        rotation_of_merged_heads(analysis, heads.value, heads.sizes.heads, heads.sizes.size);
    return node ? read_table_rotation(analysis, *node, heads.sizes.size) : std::nullopt;
  };
  const std::optional<TableRotation> query = read(attention.query);
  std::optional<TableRotation> key = read(attention.key);
  const HeadSizes& sizes = attention.query.sizes;
  if (!query || !key || sizes.size % 16 != 0 || query->width % 16 != 0) return std::nullopt;
  const Value* key_input = std::exchange(key->input, query->input);
  const Shape tokens = {sizes.batch, sizes.tokens};
  if (*key != *query || analysis.type(query->positions).shape != tokens) return std::nullopt;

  const Element position{query->positions, free_index(tokens)};
  if (Pointwise(analysis).evaluate(position) != Scalar(attention.past_length + position.index[1])) {
    const Element source = trail(analysis, position).back();
    if (!may_assume || !source.value->is_input() || source.index != position.index)
      return std::nullopt;
    edit.assume("natural-positions",
                text("{} counts up from the number of past tokens; the kernel no longer reads it",
                     source.value));
  }
  return std::pair(*query, key_input);
}

// How the kernel learns of padding, and what becomes of a padded query that sees no key.
enum class PaddingForm : uint8_t {
  lengths,        // Padded queries get other numbers.
  bias,           // Those that see no key do.
  bias_and_fill,  // They get the one number that they had.
  bias_and_mean,  // They get the mean of all values, which has to be read from the cache.
};

Outcome choose_form(Match& m, Edit& edit, const Attention& attention, bool by_lengths,
                    MaskMeaning& mask, PaddingForm& form) {
  Analysis& analysis = m.analysis();
  form = PaddingForm::lengths;
  if (by_lengths && m.options().get<std::string>("padding") == "none") {
    mask.assumes_binary |= mask.test.has_value();
    edit.assume("no-padding", text("{} holds no zero", mask.padding));
    return Outcome::ok();
  }
  if (by_lengths) {
    Outcome apart = prove_padding_stays_apart(analysis, attention, true, mask);
    if (apart) {
      edit.assume("right-padding",
                  text("each row of {} has its padding after all its real tokens, only a first "
                       "prompt has any, and outputs at padded positions are not used",
                       mask.padding));
      return apart;
    }
    if (!provider_takes_attention_bias(m.provider()))
      return m.decline("padding-is-read", "{}; padding=none fuses it for inputs without padding",
                       apart.reason().message);
  }

  form = PaddingForm::bias_and_fill;
  const bool is_infinite = mask.blind_score == -HUGE_VAL;
  // MultiHeadAttention's own triangle is finite.
  if (is_infinite && (attention.is_standard || !attention.scores.causal)) return Outcome::ok();
  // ONNX Runtime, which alone runs the result, takes the very lowest number for minus infinity.
  const double lowest = -largest_finite(m.dtype(attention.query.value));
  if (attention.is_standard && attention.blind_result == 0 && mask.weakest_hiding <= lowest)
    return Outcome::ok();
  const bool is_mean =
      mask.blind_score && !is_infinite && !(attention.is_standard && *mask.blind_score <= lowest);
  form = PaddingForm::bias_and_mean;
  // Nothing else may read a cache that is to be updated in place, which is worth an assumption.
  // A mask that is cut to the cache's length has ruled that out already.
  if (is_mean && (m.exact() || mask.width == PaddingWidth::cut)) return Outcome::ok();
  Outcome apart = prove_padding_stays_apart(analysis, attention, false, mask);
  if (!apart) return is_mean ? Outcome::ok() : apart;
  form = PaddingForm::bias;
  assume_padding_is_unused(edit, mask.padding);
  return apart;
}

// [batch, 1, heads * size]
const Value* mean_of_values(Edit& edit, const Value* present, const HeadSizes& sizes,
                            int64_t kv_heads) {
  const Value* mean = build::reduce(edit, "ReduceMean", present, {2}, true);
  return build::reshape(edit, edit.op("Expand", {mean, edit.ints({sizes.heads / kv_heads, 1})}),
                        {0, 1, sizes.heads * sizes.size});
}

Outcome fuse_to_gqa(Match& m, Edit& edit) {
  Attention attention;
  GRAFT_TRY(read_attention(m.analysis(), m.root(), attention));
  absorb_joined_cache(m.analysis(), attention);
  absorb_blind_rows(m.analysis(), attention);
  GRAFT_TRY(prove_kernel_fits(m, attention));
  MaskMeaning mask;
  GRAFT_TRY(interpret_mask(m.analysis(), attention.scores, mask));
  if (!mask.causal)
    return m.decline("not-causal", "a query sees later keys, and the kernel never lets it");

  const bool right = m.options().get<std::string>("padding") != "any" &&
                     !(m.exact() && provider_takes_attention_bias(m.provider()));
  PaddingForm form = PaddingForm::lengths;
  if (mask.padding) GRAFT_TRY(choose_form(m, edit, attention, right, mask, form));
  const bool has_bias = form != PaddingForm::lengths;
  const DType dtype = m.dtype(attention.query.value);
  assume_mask_means(edit, mask, dtype);
  if (mask.width == PaddingWidth::at_least)
    edit.note_limit("wider-mask", text("{} must have no more columns than there are past and new "
                                       "tokens, or the kernel stops with an error",
                                       mask.padding));

  Inputs inputs(gqa::kBias + 1);
  const Value* query = inputs[gqa::kQuery] = in_layout(edit, attention.query, HeadLayout::merged);
  inputs[gqa::kKey] = in_layout(edit, attention.key, HeadLayout::merged);
  inputs[gqa::kValue] = in_layout(edit, attention.value, HeadLayout::merged);
  inputs[gqa::kPastKey] = attention.key_cache.past;
  inputs[gqa::kPastValue] = attention.value_cache.past;
  GqaInputs lengths(edit, attention, mask, query);
  inputs[gqa::kTotalLength] = lengths.total_length();
  inputs[gqa::kLastKeyIndex] = mask.padding && !has_bias ? lengths.last_key_of_right_padded_rows()
                                                         : lengths.last_key_of_full_rows();
  if (has_bias) inputs[gqa::kBias] = lengths.padding_bias();
  const bool restores = form == PaddingForm::bias_and_fill || form == PaddingForm::bias_and_mean;
  const Value* sees = restores ? lengths.sees_a_key() : nullptr;

  Attributes attributes = {{"num_heads", attention.query.sizes.heads},
                           {"kv_num_heads", attention.key.sizes.heads}};
  if (attention.scale) attributes.push_back({"scale", static_cast<float>(*attention.scale)});
  if (attention.softcap != 0)
    attributes.push_back({"softcap", static_cast<float>(attention.softcap)});
  // The kernel's window counts slots, so one that counts tokens is in the bias if there is one.
  if (mask.window && !(mask.window_counts_tokens && inputs[gqa::kBias]))
    attributes.push_back({"local_window_size", *mask.window});
  const auto rotation = rotation_for_kernel(m, edit, attention, right && !has_bias && !m.exact());
  attributes.push_back({"do_rotary", int64_t{rotation.has_value()}});
  if (rotation) {
    inputs[gqa::kQuery] = rotation->first.input;
    inputs[gqa::kKey] = rotation->second;
    inputs[gqa::kCos] = rotation->first.cos;
    inputs[gqa::kSin] = rotation->first.sin;
    attributes.push_back({"rotary_interleaved", int64_t{rotation->first.interleaved}});
  }

  if (attention.scores.batch != 1 && attention.scores.queries != 1 && attention.past_length != 0)
    edit.note_limit(
        "continued-prompt-batch",
        "several new tokens after a past need a batch of 1, or the kernel stops with an error");
  if (inputs[gqa::kBias] && !provider_takes_attention_bias(m.provider()))
    edit.note_limit(
        "bias-kernel",
        text("padding=any needs a {} kernel that takes an attention bias", m.provider()));
  const Node& fused = edit.node(gqa::kOp, inputs, std::move(attributes), {true, true, true});
  Heads result{fused.output(), HeadLayout::merged, attention.output_sizes()};
  if (restores) {
    const Value* blind =
        form == PaddingForm::bias_and_fill
            ? edit.scalar(dtype, attention.blind_result)
            : mean_of_values(edit, fused.output(2), result.sizes, attention.key.sizes.heads);
    result.value = edit.op("Where", {sees, result.value, blind});
  }
  GRAFT_TRY(replace_heads(edit, attention.output, result));
  if (attention.key_cache.present)
    GRAFT_TRY(edit.replace(attention.key_cache.present, fused.output(1)));
  if (attention.value_cache.present)
    GRAFT_TRY(edit.replace(attention.value_cache.present, fused.output(2)));
  return Outcome::ok();
}

}  // namespace

Surgeon attention_to_group_query_attention() {
  Pattern p;
  p.root(p.any_of({p.op("Attention", {rest}), p.op(mha::kOp, {rest}), spelled_attention(p)}));
  return {
      .name = "AttentionToGroupQueryAttention",
      .summary = "Turns causal self-attention over a key and value cache into GroupQueryAttention.",
      .options = {{"padding",
                   OptionType::string,
                   "any",
                   "any takes padding anywhere, as an attention bias. right takes lengths from the "
                   "mask and rotates inside the kernel, and assumes right padding and natural "
                   "positions. none is like right, but assumes that there is no padding.",
                   {"any", "right", "none"}},
                  {"supported_dtypes", OptionType::dtypes, "",
                   "Fuse only where the query has one of these types."}},
      .declines = {"computed-past", "dtype", "head-size", "kernel-limit", "mask", "no-cache",
                   "not-causal", "padding-is-read", "shape-mismatch", "shared-cache", "unproven",
                   "unsupported-form", "used-elsewhere"},
      .rules = {{std::move(p), fuse_to_gqa}},
      .traits = {.olive_defaults = {{"padding", "right"}},
                 .attention = AttentionRole::fuses_cache,
                 .out_of_scope = {"no-cache"}}};
}

}  // namespace graft::surgeons
