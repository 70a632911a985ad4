#include "analysis/runtime_ops.h"
#include "surgeons/lowering/attention_builder.h"
#include "surgeons/lowering/rotation_builder.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

// Each row keeps its tokens at the start of the cache, so where the new ones go differs by row.
struct Layout {
  const Value* new_tokens;  // [1]
  const Value* total;       // [1]: the longest row.
  const Value* lengths;     // [B, 1]: with the new tokens.
  const Value* starts;      // [B, 1]: of the new tokens.
  const Value* positions;   // [B, S]
};

Layout layout_of(Edit& edit, const Node& node) {
  const Value* new_tokens = size_of(edit, node.input(gqa::kQuery), 1);
  const Value* total =
      with_shape(edit, cast(edit, node.input(gqa::kTotalLength), DType::int64), {1});
  const Value* last = cast(edit, node.input(gqa::kLastKeyIndex), DType::int64);
  const Value* lengths = edit.op("Add", {reshape(edit, last, {-1, 1}), edit.ints({1})});
  // Only a first prompt can be longer than its row, by its padding.
  const Value* starts = edit.op("Max", {edit.op("Sub", {lengths, new_tokens}), edit.ints({0})});
  return {new_tokens, total, lengths, starts, edit.op("Add", {starts, count_up(edit, new_tokens)})};
}

// In a first prompt the kernel counts up from the very first position that it is given.
const Value* rotary_positions(Edit& edit, const Node& node, const Layout& layout) {
  const Value* given = node.input(gqa::kPositions);
  if (!given) return layout.positions;
  const Value* first = slice(edit, reshape(edit, given, {-1}), 0, 0, 1);
  return edit.op("Where", {edit.op("Equal", {layout.new_tokens, layout.total}),
                           edit.op("Add", {layout.positions, first}), given});
}

// For each slot of the present cache, its source among the past, the new tokens and a row of
// zeros after them. Stale slots are cleared since a weight of 0 does not cancel a NaN.
const Value* cache_sources(Edit& edit, const Layout& layout, const Value* slots,
                           const Value* capacity, int64_t kv_heads) {
  const Value* among_new =
      edit.op("Min", {edit.op("Sub", {slots, layout.starts}), layout.new_tokens});
  const Value* sources = edit.op("Where", {edit.op("Less", {slots, layout.starts}), slots,
                                           edit.op("Add", {among_new, capacity})});
  return edit.op("Expand", {unsqueeze(edit, sources, {1, 3}), edit.ints({1, kv_heads, 1, 1})});
}

const Value* updated_cache(Edit& edit, const Value* past, const Value* added, const Value* sources,
                           DType dtype) {
  const Value* with_zeros = pad_end(edit, added, -2, edit.ints({1}), edit.scalar(dtype, 0));
  return edit.op("GatherND", {concat(edit, {past, with_zeros}, 2), sources},
                 {{"batch_dims", int64_t{2}}});
}

const Value* visible_keys(Edit& edit, const Node& node, const Layout& layout, const Value* slots) {
  if (node.int_or("causal", 1) == 0)
    return edit.op("Less", {slots, unsqueeze(edit, layout.lengths, {1, 3})});
  Window window{.ahead = 0};
  if (const int64_t size = node.int_or("local_window_size", -1); size > 0) window.behind = size - 1;
  return within(edit, unsqueeze(edit, layout.positions, {1, 3}), slots, window);
}

Outcome prove_understood(Match& m) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(
      node, {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary",
             "rotary_interleaved", "smooth_softmax", "qk_output", "causal", "k_quant_type",
             "v_quant_type", "kv_cache_bit_width"}));
  if (node.string_or("k_quant_type", "NONE") != "NONE" ||
      node.string_or("v_quant_type", "NONE") != "NONE")
    return m.decline("quantized-cache", "{} keeps a quantized cache, which graft does not lower",
                     node);
  GRAFT_TRY(prove_inputs(m, {gqa::kQuery, gqa::kLastKeyIndex, gqa::kTotalLength}, gqa::kKeyScale));
  if (node.int_or("do_rotary", 0) == 1)
    GRAFT_TRY(prove_inputs(m, {gqa::kCos, gqa::kSin}, gqa::kKeyScale));
  if (node.int_or("local_window_size", -1) == 0)
    return m.decline("malformed", "{} has a window that admits no key", node);
  GRAFT_TRY(prove_paired(m, gqa::kKey, gqa::kValue));
  return prove_paired(m, gqa::kPastKey, gqa::kPastValue);
}

Inputs query_key_value(Edit& edit, const Node& node, int64_t heads, int64_t kv_heads) {
  if (!node.input(gqa::kKey))
    return split(edit, split_heads(edit, node.input(gqa::kQuery), heads + 2 * kv_heads), 1,
                 {heads, kv_heads, kv_heads});
  return {split_heads(edit, node.input(gqa::kQuery), heads),
          split_heads(edit, node.input(gqa::kKey), kv_heads),
          split_heads(edit, node.input(gqa::kValue), kv_heads)};
}

}  // namespace

Outcome group_query_attention(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_understood(m));
  int64_t heads = 0, kv_heads = 0;
  DType dtype = {};
  GRAFT_TRY(read_count(m, "num_heads", heads));
  GRAFT_TRY(read_count(m, "kv_num_heads", kv_heads));
  GRAFT_TRY(read_float_type(m, {gqa::kQuery, gqa::kKey, gqa::kPastKey, gqa::kCos}, dtype));
  if (heads % kv_heads != 0)
    return m.decline("malformed", "{} cannot share {} key heads among {}", node, kv_heads, heads);

  const Inputs projections = query_key_value(edit, node, heads, kv_heads);
  Attention a{dtype, projections[0], projections[1], projections[2]};
  const Layout layout = layout_of(edit, node);
  if (node.int_or("do_rotary", 0) == 1) {
    const Rotation rotation{node.input(gqa::kCos), node.input(gqa::kSin),
                            rotary_positions(edit, node, layout),
                            node.int_or("rotary_interleaved", 0) == 1, true};
    a.query = rotate(edit, a.query, 0, rotation, Vocabulary::whole_opset);
    a.key = rotate(edit, a.key, 0, rotation, Vocabulary::whole_opset);
  }

  // The past may be a buffer with room to spare, whose length the present then keeps.
  const Value* past_key = node.input(gqa::kPastKey);
  const Value* past_value = node.input(gqa::kPastValue);
  const bool borrows_cache = past_key && static_size(edit, node.input(gqa::kKey), 1) == 0;
  const Value* capacity = past_key ? size_of(edit, past_key, 2) : layout.new_tokens;
  const Value* length =
      past_key && !borrows_cache ? edit.op("Max", {capacity, layout.total}) : capacity;
  const Value* slots = count_up(edit, length);
  if (borrows_cache) {
    a.key = past_key;
    a.value = past_value;
  } else if (past_key) {
    const Value* sources = cache_sources(edit, layout, slots, capacity, kv_heads);
    a.key = updated_cache(edit, past_key, a.key, sources, dtype);
    a.value = updated_cache(edit, past_value, a.value, sources, dtype);
  }

  const Value* bias = node.input(gqa::kBias);
  if (bias && past_key) {
    // Reading its shape back makes its rank known, which older opsets need in order to pad.
    if (!m.shape(bias)) bias = reshape(edit, bias, {0, 0, 0, 0});
    const Value* spare = fold(edit, "Sub", {length, size_of(edit, bias, 3)});
    bias = pad_end(edit, bias, -1, spare, edit.scalar(dtype, 0));
  }
  a.mask = masked(edit, bias, visible_keys(edit, node, layout, slots), dtype);
  a.scale = runtime_scale(node);
  a.softcap = node.float_or("softcap", 0);
  a.sink = node.input(gqa::kHeadSink);
  if (!a.sink && node.int_or("smooth_softmax", 0) == 1) a.sink = edit.scalar(dtype, 0);
  return replace_outputs(m, edit, {merge_heads(edit, attend(edit, a)), a.key, a.value});
}

}  // namespace graft::lowering
