// Reads the attention operators, and the cache that exporters join in front of any attention.
#include "recognition/attention.h"

#include <algorithm>

#include "graft/questions.h"
#include "graft/text.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "recognition/mask_range.h"
#include "tensor/widening.h"

namespace graft {
namespace {

Outcome unsupported(const Node& node, std::string_view what) {
  return Outcome::declined("unsupported-form", text("{} has {}", node, what));
}

// Rank 3 is merged, and rank 4 is by head.
Outcome read_operand(Analysis& analysis, const Value* value, int64_t heads, Heads& result) {
  const Shape* shape = analysis.shape(value);
  HeadSizes sizes;
  if (shape && shape->size() == 4) {
    sizes = {(*shape)[0], (*shape)[1].value().value_or(0), (*shape)[2],
             (*shape)[3].value().value_or(0)};
  } else if (shape && shape->size() == 3 && heads > 0) {
    sizes = {(*shape)[0], heads, (*shape)[1], (*shape)[2].value().value_or(0) / heads};
  }
  const HeadLayout layout = shape && shape->size() == 4 ? HeadLayout::by_head : HeadLayout::merged;
  if (sizes.heads <= 0 || sizes.size <= 0 || *shape != sizes.shape(layout))
    return Outcome::declined(
        "unproven", text("{} ({}) must have a known number of heads of a known size, but {}", value,
                         analysis.type(value), analysis.explain_unknown(value)));
  result = {value, layout, sizes, 1, {value}};
  if (layout == HeadLayout::by_head)
    result = trace_heads(analysis, {value, sizes.variables()}, sizes, LookThrough::moves)
                 .value_or(result);
  return Outcome::ok();
}

Outcome check_form(const Node& node) {
  const bool standard = node.is("Attention");
  for (const Attribute& attribute : node.attributes) {
    constexpr std::array<std::string_view, 9> kUnderstood = {
        "q_num_heads",      "kv_num_heads", "num_heads",      "scale",
        "softcap",          "is_causal",    "unidirectional", "qk_matmul_output_mode",
        "mask_filter_value"};
    if (!(standard && attribute.name.ends_with("_window_size")) &&
        std::ranges::find(kUnderstood, attribute.name) == kUnderstood.end())
      return unsupported(node, text("the attribute {}", quote(attribute.name)));
  }
  for (size_t slot = 3; slot < node.input_count(); ++slot) {
    const bool understood = standard ? slot <= 5 : slot >= mha::kBias && slot <= mha::kPastValue;
    if (node.input(slot) && !understood)
      return unsupported(node, text("the input {} in slot {}", node.input(slot), slot));
  }
  if (node.output_is_used(3)) return unsupported(node, "its scores as an output");
  if (!node.input(1) || !node.input(2) || !node.output())
    return unsupported(node, "no separate query, key and value");
  return Outcome::ok();
}

// Finds `heads` to be Concat(past, new) on the token axis.
bool peel_cache(Analysis& analysis, Heads& heads, Cache& cache) {
  const Node* join =
      heads.layout == HeadLayout::by_head ? produced_by(heads.value, "Concat") : nullptr;
  if (!join || join->input_count() != 2 || analysis.of(*join).axis(0) != 2) return false;
  Heads added;
  const Shape* past = analysis.shape(join->input(0));
  if (!past || past->size() != 4 || !read_operand(analysis, join->input(1), 0, added)) return false;
  if (added.sizes.heads != heads.sizes.heads) {
    added = {join->input(1), HeadLayout::by_head, added.sizes};
    added.sizes.heads = heads.sizes.heads;
  }
  added.factor = heads.factor;
  cache = {join->input(0), heads.value, heads.path};
  heads = std::move(added);
  return true;
}

// A window is read only if it ends at the query, as a decoder's does.
Outcome read_window(const Node& node, MaskedScores& scores) {
  const int64_t left = node.int_or("left_window_size", -1);
  const int64_t right = node.int_or("right_window_size", -1);
  scores.causal = scores.causal || right == 0;
  if (left < -1 || left >= INT32_MAX || right < -1 || right > 0 || (left >= 0 && !scores.causal))
    return unsupported(node,
                       text("a window of {} keys before the query and {} after", left, right));
  if (left >= 0) scores.window = left + 1;
  return Outcome::ok();
}

Outcome read_attention_operator(Analysis& analysis, const Node& node, Attention& attention) {
  GRAFT_TRY(check_form(node));
  const bool standard = node.is("Attention");
  const size_t past_slot = standard ? 4 : size_t{mha::kPastKey};
  attention.key_cache = {node.input(past_slot), node.output(1)};
  attention.value_cache = {node.input(past_slot + 1), node.output(2)};
  if (!attention.key_cache.past != !attention.value_cache.past)
    return unsupported(node, "only one past input");
  if (!attention.has_cache() && (node.output_is_used(1) || node.output_is_used(2)))
    return Outcome::declined("no-cache", text("{} returns a cache, but takes none", node));

  const int64_t heads = node.int_or(standard ? "q_num_heads" : "num_heads", 0);
  const int64_t kv_heads = node.int_or(standard ? "kv_num_heads" : "num_heads", 0);
  GRAFT_TRY(read_operand(analysis, node.input(0), heads, attention.query));
  GRAFT_TRY(read_operand(analysis, node.input(1), kv_heads, attention.key));
  GRAFT_TRY(read_operand(analysis, node.input(2), kv_heads, attention.value));
  const bool by_head = analysis.shape(node.input(0))->size() == 4;
  if (by_head && (*analysis.shape(node.input(0)))[1] != attention.query.sizes.heads)
    return unsupported(node, "repeated queries");

  // MultiHeadAttention takes a scale of 0 for the default.
  if (const auto* scale = node.find<float>("scale"); scale && (standard || *scale != 0))
    attention.scale = *scale;
  attention.softcap = node.float_or("softcap", 0);
  attention.scores.causal = node.int_or(standard ? "is_causal" : "unidirectional", 0) != 0;
  GRAFT_TRY(read_window(node, attention.scores));
  attention.scores.spans_keys = true;
  attention.is_standard = standard;
  if (standard) attention.blind_result = 0;
  if (const Value* mask = node.input(standard ? 3 : size_t{mha::kBias}))
    attention.scores.terms = {{mask, analysis.dtype(mask) == DType::boolean
                                         ? MaskTerm::Kind::keeps
                                         : MaskTerm::Kind::added}};
  const HeadSizes sizes = attention.output_sizes();
  attention.output = {node.output(), sizes.index(by_head ? HeadLayout::by_head : HeadLayout::merged,
                                                 sizes.variables())};
  return Outcome::ok();
}

// The mask in which `blind` finds the rows of minus infinity, for a result of that rank.
const Value* mask_tested_by(Analysis& analysis, const Value* blind, size_t rank) {
  if (rank == 3) {
    const Node* squeeze = produced_by(blind, "Squeeze");
    if (!squeeze || analysis.of(*squeeze).ints(1, "axes") != Ints{1}) return nullptr;
    blind = squeeze->input(0);
  }
  const Node* test = produced_by(blind, "Equal");
  if (!test || analysis.scalar(test->input(1)) != -HUGE_VAL) return nullptr;
  const Value* best = test->input(0);
  if (const Node* cast = produced_by(best, "Cast");
      cast && holds_every_value(analysis.dtype(best), analysis.dtype(cast->input(0))))
    best = cast->input(0);
  const Node* reduce = produced_by(best, "ReduceMax");
  const bool by_row = reduce && reduce->int_or("keepdims", 1) != 0 && analysis.shape(best) &&
                      analysis.shape(best)->size() == 4 && reduces_last_axis(analysis, *reduce);
  return by_row ? reduce->input(0) : nullptr;
}

}  // namespace

Outcome read_attention(Analysis& analysis, const Node& last, Attention& attention) {
  attention.last = &last;
  GRAFT_TRY(last.is("MatMul") ? read_spelled_attention(analysis, last, attention)
                              : read_attention_operator(analysis, last, attention));
  const HeadSizes& query = attention.query.sizes;
  const HeadSizes& key = attention.key.sizes;
  if (key.heads != attention.value.sizes.heads || query.heads % key.heads != 0 ||
      query.size != key.size)
    return unsupported(
        last, text("{} query heads of size {}, {} key heads of size {} and {} value heads",
                   query.heads, query.size, key.heads, key.size, attention.value.sizes.heads));
  for (const Value* past : {attention.value_cache.past, attention.key_cache.past}) {
    const Shape* shape = analysis.shape(past);
    if (past && (!shape || shape->size() != 4 || equal((*shape)[1], key.heads) == Truth::no))
      return Outcome::declined("unproven",
                               text("the past {} ({}) must be [batch, {}, tokens, size]", past,
                                    analysis.type(past), key.heads));
    if (past) attention.past_length = (*shape)[2];
  }
  attention.scores.batch = query.batch;
  attention.scores.heads = query.heads;
  attention.scores.queries = query.tokens;
  attention.scores.keys = attention.past_length + key.tokens;
  return Outcome::ok();
}

void absorb_blind_rows(Analysis& analysis, Attention& attention) {
  const Value* result = attention.output.value;
  const Node* choice = sole_reader(result);
  MaskedScores& scores = attention.scores;
  if (!scores.spans_keys || scores.causal || scores.terms.empty() || !choice ||
      !choice->is("Where") || choice->input(2) != result || !analysis.shape(result) ||
      analysis.type(choice->output()).shape != *analysis.shape(result))
    return;
  const std::optional<double> fill = analysis.scalar(choice->input(1));
  const Value* mask = mask_tested_by(analysis, choice->input(0), analysis.shape(result)->size());
  if (!fill || !mask) return;

  const Value* bias = scores.terms[0].value;
  const Node* expand = produced_by(bias, "Expand");
  if (expand && bias != mask) bias = expand->input(0);
  const DType dtype = analysis.dtype(bias);
  if (const Node* cast = produced_by(bias, "Cast"); cast && bias != mask) bias = cast->input(0);
  if (const Node* floor = produced_by(bias, "Max"); floor && bias != mask) {
    const std::optional<double> lowest = analysis.scalar(floor->input(1));
    if (floor->input_count() != 2 || !lowest || !hides_any_score(*lowest, dtype) ||
        range_of_mask(analysis, mask).lowest <= *lowest * 0.75)
      return;
    bias = floor->input(0);
  } else if (analysis.dtype(bias) != dtype) {
    return;
  }
  if (bias != mask) return;
  scores.terms[0].value = mask;
  scores.spans_keys = !expand;
  attention.blind_result = *fill;
  attention.output.value = choice->output();
}

void absorb_joined_cache(Analysis& analysis, Attention& attention) {
  // Without a past input, the operator's own triangle starts at the first key, not after the past.
  if (attention.has_cache() || attention.scores.causal) return;
  Attention peeled = attention;
  if (!peel_cache(analysis, peeled.key, peeled.key_cache) ||
      !peel_cache(analysis, peeled.value, peeled.value_cache))
    return;
  peeled.past_length = (*analysis.shape(peeled.key_cache.past))[2];
  attention = std::move(peeled);
}

}  // namespace graft
