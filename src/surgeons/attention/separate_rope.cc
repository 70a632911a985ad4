#include <algorithm>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

// What the kernel works out for itself: the new tokens end each row, and a first prompt, whose
// rows may be shorter than the query, starts at 0.
const Value* positions_from_lengths(Edit& edit, const Node& attention) {
  const Value* count =
      build::squeeze(edit, build::size_of(edit, attention.input(gqa::kQuery), 1), {0});
  const Value* zero = edit.scalar(DType::int64, 0);
  const Value* one = edit.scalar(DType::int64, 1);
  const Value* last = build::reshape(
      edit, build::cast(edit, attention.input(gqa::kLastKeyIndex), DType::int64), {-1, 1});
  const Value* given = attention.input(gqa::kNewTokens);
  const Value* real =
      given ? build::reshape(edit, build::cast(edit, given, DType::int64), {-1, 1}) : count;
  const Value* first = edit.op("Max", {edit.op("Sub", {last, edit.op("Sub", {real, one})}), zero});
  return edit.op("Add", {first, edit.op("Range", {zero, count, one})});
}

// Looked for once, since a model has two inputs for each layer.
struct PositionInput {
  const Value* value;
};

const Value* position_input(Match& m) {
  if (is_in_function(m.root().graph())) return nullptr;
  const auto find = [&] {
    return PositionInput{find_input(m.analysis().model().graph(), "position_ids")};
  };
  const Value* input = m.analysis().cached(find).value;
  return input && m.dtype(input) == DType::int64 && m.prove_shape(input, "[B, S]") ? input
                                                                                   : nullptr;
}

// In a first prompt the kernel counts up from the very first position that it is given.
const Value* positions_as_kernel_reads(Edit& edit, const Node& attention, const Value* wired) {
  const Value* total = build::cast(edit, attention.input(gqa::kTotalLength), DType::int64);
  const Value* is_first =
      edit.op("Equal", {build::size_of(edit, attention.input(gqa::kQuery), 1), total});
  const Value* start = build::slice(edit, build::reshape(edit, wired, {-1}), 0, 0, 1);
  return edit.op(
      "Where", {is_first, edit.op("Add", {positions_from_lengths(edit, attention), start}), wired});
}

const Value* choose_positions(Match& m, Edit& edit) {
  const bool trusts_input = m.options().get<std::string>("positions") == "input" && !m.exact();
  if (const Value* wired = m.root().input(gqa::kPositions)) {
    if (!trusts_input) return positions_as_kernel_reads(edit, m.root(), wired);
    edit.assume("consecutive-positions",
                "the positions of a first prompt count up from one start in every row, which is "
                "all that GroupQueryAttention read of them");
    return wired;
  }
  const Value* input = trusts_input ? position_input(m) : nullptr;
  if (!input) return positions_from_lengths(edit, m.root());
  edit.assume(
      "natural-positions",
      text("{} counts up from the number of past tokens, as GroupQueryAttention did", input));
  return input;
}

}  // namespace

Surgeon separate_group_query_attention_rope() {
  Pattern p;
  const Var query = p.value("query"), key = p.value("key"), cos = p.value("cos"),
            sin = p.value("sin");
  p.root(gqa::kOp,
         {query, maybe(key), maybe(p.value("value")), maybe(p.value("past_key")),
          maybe(p.value("past_value")), p.value("lengths"), p.value("total"), cos, sin, rest});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    if (old.int_or("do_rotary", 0) != 1)
      return m.decline("no-rotation", "it has tables, but do_rotary is not 1");
    if (old.input(gqa::kQueryNorm) || old.input(gqa::kKeyNorm))
      return m.decline("norms-inside", "the kernel normalizes the heads before it rotates them");
    if (old.input(gqa::kPositions) && old.input(gqa::kNewTokens))
      return m.decline("unproven",
                       "graft does not know how it reads position ids with query_seqlens");
    if (!m[key])
      return m.decline("packed", "Q, K and V are packed; run UnpackGroupQueryAttentionQKV first");
    GRAFT_TRY(m.prove_shape(query, "[B, S, Q]"));
    GRAFT_TRY(m.prove_shape(key, "[_, Keys, _]"));
    // A layer that borrows another's cache brings no keys of its own.
    const bool has_keys = m.dim("Keys") != 0;
    if (has_keys) GRAFT_TRY(m.prove_shape(key, "[_, S, _]"));
    for (const Var table : {cos, sin}) {
      GRAFT_TRY(m.prove_same_dtype(table, query));
      GRAFT_TRY(m.prove_shape(table, "[_, C]"));
    }
    const std::optional<int64_t> columns = m.dim("C").value();
    if (!columns) return m.decline("unproven", "{} must have a fixed width", m.describe(cos));

    Attributes common;
    if (old.int_or("rotary_interleaved", 0) == 1) common.push_back({"interleaved", int64_t{1}});
    // The kernel takes the rotary width from the tables, and the standard operator does not.
    if (equal(m.dim("Q"), Dim(*columns) * 2 * old.int_or("num_heads", 0)) != Truth::yes)
      common.push_back({"rotary_embedding_dim", *columns * 2});
    const Value* positions = choose_positions(m, edit);
    const auto rotated = [&](Var x, std::string_view heads) {
      Attributes attributes = common;
      attributes.push_back({"num_heads", old.int_or(heads, 0)});
      return edit.op(
          "RotaryEmbedding",
          {m[x], edit.op("Gather", {m[cos], positions}), edit.op("Gather", {m[sin], positions})},
          std::move(attributes));
    };

    Inputs inputs = old.inputs();
    inputs[gqa::kQuery] = rotated(query, "num_heads");
    if (has_keys) inputs[gqa::kKey] = rotated(key, "kv_num_heads");
    for (const size_t slot : {gqa::kCos, gqa::kSin, gqa::kPositions})
      if (slot < inputs.size()) inputs[slot] = nullptr;
    return edit.replace(
        old, edit.copy_of(old, inputs, {{"do_rotary", int64_t{0}}, {"rotary_interleaved", {}}}));
  };

  return {
      .name = "SeparateGroupQueryAttentionRoPE",
      .summary = "Moves the rotation out of GroupQueryAttention into RotaryEmbedding nodes.",
      .options = {{"positions",
                   OptionType::string,
                   "kernel",
                   "kernel is exact: positions are worked out as GroupQueryAttention did. input "
                   "reads those that the node is given, or else the input position_ids, and "
                   "assumes that they are the same.",
                   {"kernel", "input"}}},
      .declines = {"no-rotation", "norms-inside", "packed", "shape-mismatch", "unproven"},
      .rules = {{std::move(p), rewrite}},
      .traits = {.olive_defaults = {{"positions", "input"}}}};
}

}  // namespace graft::surgeons
