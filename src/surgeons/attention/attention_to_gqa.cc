#include <algorithm>
#include <span>

#include "graft/recipes.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"
#include "recognition/borrowed_cache.h"
#include "recognition/padding_flow.h"
#include "recognition/rotary_op.h"
#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"
#include "surgeons/attention/gqa_inputs.h"
#include "surgeons/attention/gqa_rotation.h"
#include "surgeons/attention/token_counts.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

bool takes_bias(const Match& m, const Attention& attention) {
  std::vector<std::string_view> forms = {"attention_bias"};
  if (attention.sinks) forms.emplace_back("head_sink");
  return provider_takes(m.provider(), gqa::kOp, forms);
}

bool borrows_caches(const Match& m) {
  return provider_takes(m.provider(), gqa::kOp, {"borrowed_cache"});
}

// Whether the kernel is to get query_seqlens. It takes them only together with new keys.
bool counts_tokens(const Match& m, bool borrows) {
  return m.options().get<bool>("query_seqlens") && !borrows &&
         provider_takes(m.provider(), gqa::kOp, {"query_seqlens"});
}

// The kernel may lay the cache out in its own way, and in a shared buffer it is longer than the
// keys. So only `users`, which all become kernels, may read it.
Outcome prove_cache_is_private(Match& m, const std::vector<Attention>& users,
                               Cache Attention::* side) {
  const Cache& cache = users.front().*side;
  if (cache.past->producer())
    return m.decline("computed-past", "the past {} is computed by {}", cache.past,
                     *cache.past->producer());
  Inputs reads = {cache.present};
  for (const Attention& user : users)
    std::ranges::copy((user.*side).own_reads, std::back_inserter(reads));
  for (const Value* held : reads) {
    for (const Use& use : held ? held->uses() : std::vector<Use>()) {
      const Node& reader = *use.node;
      const bool returns = &reader == &reader.graph().sink() ||
                           (reader.is("Identity") && reader.output()->is_output() &&
                            reader.output()->uses().size() == 1);
      const bool is_own = (reader.output() && std::ranges::count(reads, reader.output()) > 0) ||
                          std::ranges::count(users, &reader, &Attention::last) > 0 ||
                          std::ranges::count(users, &reader, &Attention::product) > 0;
      if (!is_own && !reader.is("Shape") && !(returns && held == cache.present))
        return m.decline("shared-cache", "the cache {} is also read by {}", cache.present, reader);
    }
  }
  return Outcome::ok();
}

Outcome prove_kernel_fits(Match& m, const Attention& attention, bool borrows) {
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
  if (!counts_tokens(m, borrows) && proved_at_most(2, query.batch) &&
      proved_at_most(2, query.tokens) && proved_at_most(1, attention.past_length))
    return m.decline(
        "kernel-limit",
        "the kernel takes several new tokens after a past only in a batch of 1, not {}",
        query.batch);
  // To the kernel, a scale of 0 means the default.
  if (!(attention.scale.value_or(1) > 0) || !(attention.softcap >= 0))
    return m.decline("unsupported-form", "the scale must be positive and the softcap not negative");
  return Outcome::ok();
}

// How the kernel learns of padding, and what becomes of a padded query that sees no key.
enum class PaddingForm : uint8_t {
  lengths,        // Padded queries get other numbers.
  bias,           // Those that see no key do, unless there are sinks.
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
    if (!takes_bias(m, attention))
      return m.decline("padding-is-read", "{}; padding=none fuses it for inputs without padding",
                       apart.reason().message);
  }

  form = PaddingForm::bias_and_fill;
  // The sinks take all the weight of a query that sees no key, in the kernel too.
  if (attention.sinks) {
    if (!mask.blinds_padded_queries) form = PaddingForm::bias;
    return Outcome::ok();
  }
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

// One attention on its way to becoming a kernel.
struct FusedLayer {
  const Attention& attention;
  /// It adds nothing to the cache of another layer.
  bool borrows;
  MaskMeaning mask = {};
  PaddingForm form = PaddingForm::lengths;
  bool may_assume_positions = false;
  bool counts_tokens = false;

  bool has_bias() const { return form != PaddingForm::lengths; }
};

Outcome plan_layer(Match& m, Edit& edit, FusedLayer& layer) {
  const Attention& attention = layer.attention;
  MaskMeaning& mask = layer.mask;
  GRAFT_TRY(prove_kernel_fits(m, attention, layer.borrows));
  GRAFT_TRY(interpret_mask(m.analysis(), attention.scores, mask));
  if (!mask.causal)
    return m.decline("not-causal", "a query sees later keys, and the kernel never lets it");

  const bool right =
      m.options().get<std::string>("padding") != "any" && !(m.exact() && takes_bias(m, attention));
  if (mask.padding) GRAFT_TRY(choose_form(m, edit, attention, right, mask, layer.form));
  layer.may_assume_positions = right && !layer.has_bias() && !m.exact();
  assume_mask_means(edit, mask, m.dtype(attention.query.value));
  if (mask.width == PaddingWidth::at_least)
    edit.note_limit("wider-mask", text("{} must have no more columns than there are past and new "
                                       "tokens, or the kernel stops with an error",
                                       mask.padding));
  if (attention.scores.batch != 1 && attention.scores.queries != 1 && attention.past_length != 0) {
    layer.counts_tokens = counts_tokens(m, layer.borrows);
    if (layer.counts_tokens) {
      edit.note_limit(
          "query-seqlens",
          "the model needs ONNX Runtime 1.32; RemoveQuerySeqlens fits it to older ones");
    } else {
      note_batch_limit(edit);
    }
  }
  if (!provider_takes(m.provider(), gqa::kOp, {"separate_buffers"}))
    edit.assume("shared-buffer", "each past and its present are one buffer, as in GenAI");
  return Outcome::ok();
}

Attributes kernel_attributes(const FusedLayer& layer) {
  const Attention& attention = layer.attention;
  Attributes attributes = {{"num_heads", attention.query.sizes.heads},
                           {"kv_num_heads", attention.key.sizes.heads}};
  if (attention.scale) attributes.push_back({"scale", static_cast<float>(*attention.scale)});
  if (attention.softcap != 0)
    attributes.push_back({"softcap", static_cast<float>(attention.softcap)});
  // The kernel's window counts slots, so one that counts tokens is in the bias if there is one.
  if (layer.mask.window && !(layer.mask.window_counts_tokens && layer.has_bias()))
    attributes.push_back({"local_window_size", *layer.mask.window});
  return attributes;
}

// [batch, 0, heads * size]: what a layer that borrows its cache adds to it.
const Value* no_tokens(Edit& edit, const Value* query, const HeadSizes& keys) {
  const Value* shape = build::concat(
      edit, {build::size_of(edit, query, 0), edit.ints({0, keys.heads * keys.size})}, 0);
  return build::cast(edit, edit.op("ConstantOfShape", {shape}), edit.analysis().dtype(query));
}

// `lender` is the kernel whose cache the layer borrows, or null.
Outcome stage_layer(Match& m, Edit& edit, const FusedLayer& layer, const Node* lender) {
  const Attention& attention = layer.attention;
  const DType dtype = m.dtype(attention.query.value);
  Inputs inputs(gqa::kNewTokens + 1);
  const Value* query = inputs[gqa::kQuery] = in_layout(edit, attention.query, HeadLayout::merged);
  if (lender) {
    inputs[gqa::kKey] = inputs[gqa::kValue] = no_tokens(edit, query, attention.key.sizes);
    edit.note_limit("borrowed-cache",
                    "the runtime must let GroupQueryAttention read a cache without returning one");
  } else {
    inputs[gqa::kKey] = in_layout(edit, attention.key, HeadLayout::merged);
    inputs[gqa::kValue] = in_layout(edit, attention.value, HeadLayout::merged);
  }
  inputs[gqa::kPastKey] = lender ? lender->output(1) : attention.key_cache.past;
  inputs[gqa::kPastValue] = lender ? lender->output(2) : attention.value_cache.past;
  // Reading sizes from a rotation would keep it alive after the kernel has taken it in.
  const HeadSizes& sizes = attention.query.sizes;
  const Node* rotation = rotation_of_merged_heads(m.analysis(), query, sizes.heads, sizes.size);
  GqaInputs lengths(m, edit, attention, layer.mask, rotation ? rotation->input(0) : query);
  if (layer.mask.padding && !layer.has_bias()) {
    lengths.give_ragged_lengths(m, layer.counts_tokens, inputs);
  } else {
    inputs[gqa::kTotalLength] = lengths.total_length();
    inputs[gqa::kLastKeyIndex] = lengths.last_key_of_full_rows();
    if (layer.counts_tokens) inputs[gqa::kNewTokens] = lengths.new_tokens();
  }
  if (layer.has_bias()) inputs[gqa::kBias] = lengths.padding_bias();
  if (attention.sinks)
    inputs[gqa::kHeadSink] = edit.constant(recipes::cast(*attention.sinks, dtype), "sinks");
  const bool fills = layer.form == PaddingForm::bias_and_fill;
  const Value* sees =
      fills || layer.form == PaddingForm::bias_and_mean ? lengths.sees_a_key() : nullptr;

  Attributes attributes = kernel_attributes(layer);
  take_in_rotation(edit, attention,
                   {.is_possible = provider_takes(m.provider(), gqa::kOp, {"rotation"}),
                    .assumes_positions = layer.may_assume_positions,
                    .builds_tables = m.options().get<bool>("build_tables"),
                    .has_keys = !lender},
                   inputs, attributes);
  const Node& fused = edit.node(gqa::kOp, inputs, std::move(attributes), {true, !lender, !lender});
  for (const auto& [slot, cache] :
       {std::pair(1U, &attention.key_cache), {2U, &attention.value_cache}})
    if (!lender && cache->present) GRAFT_TRY(edit.replace(cache->present, fused.output(slot)));
  Heads result{fused.output(), HeadLayout::merged, attention.output_sizes()};
  if (sees) {
    const Value* blind = fills ? edit.scalar(dtype, attention.blind_result)
                               : mean_of_values(edit, (lender ? *lender : fused).output(2),
                                                result.sizes, attention.key.sizes.heads);
    result.value = edit.op("Where", {sees, result.value, blind});
  }
  return replace_heads(edit, attention.output, result);
}

// The kernel may take over a cache if those that borrow it will become kernels in their turn, and
// agree with it on where the tokens of a row end.
Outcome prove_cache_can_change(Match& m, Edit& edit, const FusedLayer& owner) {
  std::vector<Attention> users = {owner.attention};
  if (borrows_caches(m))
    std::ranges::move(borrowers_of(m.analysis(), owner.attention), std::back_inserter(users));
  GRAFT_TRY(prove_cache_is_private(m, users, &Attention::key_cache));
  GRAFT_TRY(prove_cache_is_private(m, users, &Attention::value_cache));
  for (const Attention& user : std::span(users).subspan(1)) {
    FusedLayer borrower{user, true};
    const Outcome planned = plan_layer(m, edit, borrower);
    if (!planned || borrower.mask.padding != owner.mask.padding ||
        borrower.has_bias() != owner.has_bias())
      return m.decline("shared-cache", "the cache {} is also read by {}, which {}",
                       user.key_cache.present, *user.last,
                       planned ? std::string("treats padding in another way")
                               : text("cannot be fused: {}", planned.reason().message));
  }
  return Outcome::ok();
}

Outcome fuse_to_gqa(Match& m, Edit& edit) {
  Analysis& analysis = m.analysis();
  Attention attention;
  GRAFT_TRY(read_attention(analysis, m.root(), attention));
  absorb_joined_cache(analysis, attention);
  absorb_blind_rows(analysis, attention);
  const Node* lender = borrows_caches(m) ? absorb_borrowed_cache(analysis, attention) : nullptr;
  FusedLayer layer{attention, lender != nullptr};
  GRAFT_TRY(plan_layer(m, edit, layer));
  if (!lender) GRAFT_TRY(prove_cache_can_change(m, edit, layer));
  return stage_layer(m, edit, layer, lender);
}

}  // namespace

Surgeon attention_to_group_query_attention() {
  Pattern p;
  p.root(p.any_of({p.op("Attention", {rest}), p.op(mha::kOp, {rest}), spelled_attention(p)}));
  return {
      .name = "AttentionToGroupQueryAttention",
      .summary = "Turns causal self-attention over a key and value cache into GroupQueryAttention.",
      .options =
          {{"padding",
            OptionType::string,
            "any",
            "any takes padding anywhere, as an attention bias. right takes lengths from the "
            "mask and rotates inside the kernel, and assumes right padding and natural "
            "positions. none is like right, but assumes that there is no padding.",
            {"any", "right", "none"}},
           {"supported_dtypes", OptionType::dtypes, "",
            "Fuse only where the query has one of these types."},
           {"build_tables", OptionType::boolean, "false",
            "Where the graph computes the angles of each token, compute them for all keys "
            "instead, as the tables with which the kernel can rotate."},
           {"query_seqlens", OptionType::boolean, "false",
            "Give the kernel the number of new tokens, so that a batch can go on with several "
            "at once. This needs ONNX Runtime 1.32."},
           total_length_option()},
      .declines = {"computed-past", "dtype", "head-size", "kernel-limit", "mask", "no-cache",
                   "not-causal", "padding-is-read", "shape-mismatch", "shared-cache", "unproven",
                   "unsupported-form", "used-elsewhere"},
      .rules = {{std::move(p), fuse_to_gqa}},
      .traits = {.olive_defaults = {{"padding", "right"}},
                 .attention = AttentionRole::fuses_cache,
                 .out_of_scope = {"no-cache"}}};
}

}  // namespace graft::surgeons
