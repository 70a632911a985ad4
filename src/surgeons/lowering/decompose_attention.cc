#include "surgeons/lowering/attention_builder.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

enum Slot : uint8_t { kQuery, kKey, kValue, kMask, kPastKey, kPastValue, kRealKeys, kSlotCount };

constexpr int64_t kShortMasksSince = 24;

Window window_of(const Node& node) {
  Window window;
  if (const int64_t left = node.int_or("left_window_size", -1); left >= 0) window.behind = left;
  if (const int64_t right = node.int_or("right_window_size", -1); right >= 0) window.ahead = right;
  if (node.int_or("is_causal", 0) != 0) window.ahead = 0;
  return window;
}

// The keys that a mask is too short for are hidden.
const Value* given_mask(Match& m, Edit& edit, const Attention& a) {
  const Value* mask = m.root().input(kMask);
  if (!mask) return nullptr;
  mask = m.dtype(mask) == DType::boolean ? masked(edit, nullptr, mask, a.dtype)
                                         : cast(edit, mask, a.dtype);
  if (m.shape(mask) && m.shape(mask)->empty())
    return edit.op("Expand", {mask, size_of(edit, a.key, 2)});
  if (m.opset() < kShortMasksSince || same_size(edit, mask, -1, a.key, 2)) return mask;
  const Value* missing = fold(edit, "Sub", {size_of(edit, a.key, 2), size_of(edit, mask, -1)});
  return pad_end(edit, mask, -1, missing, minus_infinity(edit, a.dtype));
}

// Queries follow the past, or are the last of a row's real keys, or else start at 0.
const Value* query_positions(Edit& edit, const Node& node, const Attention& a,
                             const Value* real_keys) {
  const Value* count = size_of(edit, a.query, 2);
  // A fixed cache holds the queries' own keys, so a table of its length covers them.
  std::optional<int64_t> bound = real_keys ? static_size(edit, a.key, 2) : std::nullopt;
  if (bound <= 1 || static_size(edit, a.query, 2)) bound.reset();
  if (bound)
    edit.note_limit("queries-fit-cache", "there must be no more queries than the cache has slots");
  const Value* positions = unsqueeze(edit, count_up(edit, count, bound), {1});
  if (real_keys) return edit.op("Add", {positions, edit.op("Sub", {real_keys, count})});
  const Value* past = node.input(kPastKey);
  return past ? edit.op("Add", {positions, size_of(edit, past, 2)}) : positions;
}

const Value* visible_keys(Edit& edit, const Node& node, const Attention& a) {
  const Value* keys = count_up(edit, size_of(edit, a.key, 2));
  const Value* real_keys = node.input(kRealKeys);
  if (real_keys) real_keys = unsqueeze(edit, real_keys, {1, 2, 3});
  const Window window = window_of(node);
  const Value* near = window.behind || window.ahead
                          ? within(edit, query_positions(edit, node, a, real_keys), keys, window)
                          : nullptr;
  // A causal query stops at its own key, which is a real one.
  if (!real_keys || window.ahead == 0) return near;
  const Value* is_real = edit.op("Less", {keys, real_keys});
  return near ? edit.op("And", {near, is_real}) : is_real;
}

Outcome prove_understood(Match& m) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(
      node, {"q_num_heads", "kv_num_heads", "scale", "softcap", "is_causal", "softmax_precision",
             "qk_matmul_output_mode", "left_window_size", "right_window_size"}));
  GRAFT_TRY(prove_inputs(m, {kQuery, kKey, kValue}, kSlotCount));
  GRAFT_TRY(prove_paired(m, kPastKey, kPastValue));
  if (node.input(kPastKey) && node.input(kRealKeys))
    return m.decline("malformed", "{} has both a past and nonpad_kv_seqlen", node);
  if (const int64_t mode = node.int_or("qk_matmul_output_mode", 0); mode < 0 || mode > 3)
    return m.decline("malformed", "{} has the qk_matmul_output_mode {}", node, mode);
  if (const Value* mask = node.input(kMask); mask && m.dtype(mask) == DType::undefined)
    return m.decline("unproven", "the mask {} may be boolean or additive", mask);
  return Outcome::ok();
}

}  // namespace

Outcome standard_attention(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_understood(m));
  Attention a{{}, node.input(kQuery), node.input(kKey), node.input(kValue)};
  size_t rank = 0;
  GRAFT_TRY(read_float_type(m, {kQuery, kKey, kPastKey}, a.dtype));
  GRAFT_TRY(read_rank(m, m.shape(a.query) ? a.query : a.key, {3, 4}, rank));
  if (rank == 3) {
    int64_t heads = 0, kv_heads = 0;
    GRAFT_TRY(read_count(m, "q_num_heads", heads));
    GRAFT_TRY(read_count(m, "kv_num_heads", kv_heads));
    a.query = split_heads(edit, a.query, heads);
    a.key = split_heads(edit, a.key, kv_heads);
    a.value = split_heads(edit, a.value, kv_heads);
  }
  if (node.input(kPastKey)) {
    a.key = joined(edit, {node.input(kPastKey), a.key}, 2);
    a.value = joined(edit, {node.input(kPastValue), a.value}, 2);
  }
  const Value* present_value = a.value;
  a.value = cast(edit, a.value, a.dtype);

  const Value* bias = given_mask(m, edit, a);
  a.mask = masked(edit, bias, visible_keys(edit, node, a), a.dtype);
  a.may_hide_all = bias || node.input(kRealKeys) || window_of(node).behind;
  a.softcap = node.float_or("softcap", 0);
  if (const auto* scale = node.find<float>("scale")) a.scale = *scale;
  if (const auto* precision = node.find<int64_t>("softmax_precision"))
    a.softmax_dtype = static_cast<DType>(*precision);

  const AttentionSteps steps = spell_out(edit, a);
  const auto shown = static_cast<size_t>(node.int_or("qk_matmul_output_mode", 0));
  return replace_outputs(m, edit,
                         {rank == 3 ? merge_heads(edit, steps.result) : steps.result, a.key,
                          present_value, steps.scores[shown]});
}

}  // namespace graft::lowering

namespace graft::surgeons {

Surgeon decompose_attention() {
  return {.name = "DecomposeAttention",
          .summary = "Spells out the standard Attention in MatMul, Softmax and an additive mask.",
          .declines = {"malformed", "unproven"},
          .run = lowering::lowering_each({{"Attention", lowering::standard_attention}})};
}

}  // namespace graft::surgeons
