// MultiHeadAttention, and its form for sequences that are laid end to end.
#include <algorithm>

#include "ops/runtime_ops.h"
#include "surgeons/lowering/attention_builder.h"
#include "surgeons/lowering/sizes.h"
#include "tensor/numbers.h"

namespace graft::lowering {
namespace {

using namespace build;

namespace packed {
constexpr size_t kBoundaries = 5;
constexpr size_t kBias = 6;
}  // namespace packed

// One of the projections that [B, S, N, count, D] interleaves, as [B, S, N*D].
const Value* packed_part(Edit& edit, const Value* x, int index) {
  return hide_heads(
      edit, edit.op("Gather", {x, edit.scalar(DType::int64, index)}, {{"axis", int64_t{3}}}));
}

// `bias` holds those of Q, K and V in turn, the first two being equally wide.
const Value* add_projection_bias(Edit& edit, const Inputs& projections, size_t index,
                                 const Value* bias) {
  if (!bias) return projections[index];
  const Value* width = size_of(edit, projections[0], -1);
  const Inputs bounds = {edit.ints({0}), width, fold(edit, "Add", {width, width}),
                         edit.ints({INT64_MAX})};
  return edit.op(
      "Add", {projections[index], fold(edit, "Slice", {bias, bounds[index], bounds[index + 1]})});
}

// Of the first `count` projections, which are [B, S, N*D]; the others are split already.
Attention attention_over(Edit& edit, const Node& node, Inputs projections, size_t count,
                         int64_t heads, DType dtype) {
  const Inputs plain = projections;
  for (size_t i = 0; i < count; ++i)
    projections[i] = split_heads(
        edit, add_projection_bias(edit, plain, i, node.input(mha::kProjectionBias)), heads);
  return {.dtype = dtype,
          .query = projections[0],
          .key = projections[1],
          .value = projections[2],
          .scale = runtime_scale(node)};
}

// The kernel adds a finite number, so a row of nothing but padding still attends.
Outcome add_key_padding(Match& m, Edit& edit, Attention& a) {
  const Node& node = m.root();
  const Value* padding = node.input(mha::kKeyPadding);
  if (!padding) return Outcome::ok();
  size_t rank = 0;
  GRAFT_TRY(read_rank(m, padding, {1, 2, 3}, rank));
  const Value* is_real = nullptr;
  if (rank == 1) {
    // Lengths, which the offsets of a packed batch may follow.
    if (!same_size(edit, padding, 0, a.query, 0))
      padding = edit.op("Slice", {padding, edit.ints({0}), size_of(edit, a.query, 0)});
    is_real = edit.op("Less", {count_up(edit, size_of(edit, a.key, 2)),
                               unsqueeze(edit, cast(edit, padding, DType::int64), {1, 2, 3})});
  } else {
    is_real = edit.op("Greater", {unsqueeze(edit, padding, rank == 2 ? Ints{1, 2} : Ints{1}),
                                  edit.scalar(DType::int32, 0)});
  }
  const double filter =
      std::max<double>(node.float_or("mask_filter_value", -10000), -largest_finite(a.dtype) / 2);
  const Value* term =
      edit.op("Where", {is_real, edit.scalar(a.dtype, 0), edit.scalar(a.dtype, filter)});
  a.mask = a.mask ? edit.op("Add", {a.mask, term}) : term;
  return Outcome::ok();
}

// Queries are counted from the end of the past. The last one sees every key, however many are new.
const Value* earlier_keys(Edit& edit, const Attention& a, const Value* past, bool is_self) {
  const Value* queries = size_of(edit, a.query, 2);
  const Value* keys = size_of(edit, a.key, 2);
  const Value* steps = count_up(edit, queries);
  const Value* positions = past ? edit.op("Add", {steps, size_of(edit, past, 2)}) : steps;
  if (!is_self) {
    const Value* is_last = edit.op("Equal", {steps, fold(edit, "Sub", {queries, edit.ints({1})})});
    positions = edit.op("Where", {is_last, keys, positions});
  }
  const Value* column = unsqueeze(edit, positions, {1});
  return within(edit, column, count_up(edit, keys), {.ahead = 0});
}

// The bias is [n or 1, N or 1, longest, longest], by sequence and place in it.
const Value* packed_bias(Edit& edit, const Value* bias, const Value* sequences,
                         const Value* places) {
  const Value* longest = size_of(edit, bias, 3);
  const Value* last = fold(edit, "Sub", {size_of(edit, bias, 0), edit.ints({1})});
  const Value* first_row = edit.op("Mul", {edit.op("Min", {sequences, last}), longest});
  const Value* row_starts = edit.op("Mul", {edit.op("Add", {first_row, places}), longest});
  const Value* offsets = edit.op("Add", {unsqueeze(edit, row_starts, {1}), places});
  const Value* by_head = reshape(edit, transpose(edit, bias, {1, 0, 2, 3}), {0, -1});
  return unsqueeze(edit, edit.op("Gather", {by_head, offsets}, {{"axis", int64_t{1}}}), {0});
}

}  // namespace

Outcome multi_head_attention(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(
      node, {"num_heads", "scale", "unidirectional", "mask_filter_value"}));
  GRAFT_TRY(prove_inputs(m, {mha::kQuery}, mha::kPastLength));
  GRAFT_TRY(prove_paired(m, mha::kPastKey, mha::kPastValue));
  int64_t heads = 0;
  DType dtype = {};
  GRAFT_TRY(read_count(m, "num_heads", heads));
  GRAFT_TRY(read_float_type(m, {mha::kQuery, mha::kKey, mha::kValue, mha::kPastKey}, dtype));

  const Value* query = node.input(mha::kQuery);
  const Value* key = node.input(mha::kKey);
  Inputs projections = {query, key, node.input(mha::kValue)};
  size_t key_rank = 3;
  if (!key) {
    projections = {packed_part(edit, query, 0), packed_part(edit, query, 1),
                   packed_part(edit, query, 2)};
  } else if (!projections[2]) {
    projections = {query, packed_part(edit, key, 0), packed_part(edit, key, 1)};
  } else {
    GRAFT_TRY(read_rank(m, key, {3, 4}, key_rank));
  }
  // K and V of rank 4 come from a cache, and have had their bias.
  Attention a = attention_over(edit, node, projections, key_rank == 4 ? 1 : 3, heads, dtype);
  const bool is_self = same_size(edit, a.query, 2, a.key, 2);
  const Value* past = node.input(mha::kPastKey);
  if (past) {
    a.key = joined(edit, {past, a.key}, 2);
    a.value = joined(edit, {node.input(mha::kPastValue), a.value}, 2);
  }

  a.mask = node.input(mha::kBias);
  GRAFT_TRY(add_key_padding(m, edit, a));
  if (node.int_or("unidirectional", 0) == 1)
    a.mask = masked(edit, a.mask, earlier_keys(edit, a, past, is_self), dtype);
  return replace_outputs(m, edit, {merge_heads(edit, attend(edit, a)), a.key, a.value});
}

Outcome packed_multi_head_attention(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"num_heads", "scale", "mask_filter_value"}));
  GRAFT_TRY(prove_inputs(m, {mha::kQuery, packed::kBoundaries}, packed::kBias + 1));
  GRAFT_TRY(prove_paired(m, mha::kKey, mha::kValue));
  int64_t heads = 0;
  DType dtype = {};
  GRAFT_TRY(read_count(m, "num_heads", heads));
  GRAFT_TRY(read_float_type(m, {mha::kQuery, mha::kKey, mha::kValue}, dtype));

  // All tokens make one row, in which each sees those of its own sequence.
  const Value* query = node.input(mha::kQuery);
  Inputs projections;
  for (int i = 0; i < 3; ++i)
    projections.push_back(node.input(mha::kKey)
                              ? unsqueeze(edit, node.input(static_cast<size_t>(i)), {0})
                              : packed_part(edit, unsqueeze(edit, query, {0}), i));
  Attention a = attention_over(edit, node, projections, 3, heads, dtype);

  const Value* boundaries = cast(edit, node.input(packed::kBoundaries), DType::int64);
  const Value* tokens = count_up(edit, size_of(edit, query, 0));
  const Value* has_ended = edit.op(
      "GreaterOrEqual", {unsqueeze(edit, tokens, {1}), slice(edit, boundaries, 0, 1, INT64_MAX)});
  const Value* sequences =
      reduce(edit, "ReduceSum", cast(edit, has_ended, DType::int64), {1}, false);
  const Value* bias = node.input(packed::kBias);
  if (bias)
    bias = packed_bias(edit, bias, sequences,
                       edit.op("Sub", {tokens, edit.op("Gather", {boundaries, sequences})}));
  a.mask =
      masked(edit, bias, edit.op("Equal", {unsqueeze(edit, sequences, {1}), sequences}), dtype);
  return replace_outputs(m, edit, {squeeze(edit, merge_heads(edit, attend(edit, a)), {0})});
}

}  // namespace graft::lowering
