#include <algorithm>
#include <cmath>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"
#include "surgeons/attention/packed_attention.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

// The customary stand-in for minus infinity. Anything higher is within reach of real scores.
constexpr double kHighestMaskValue = -1e4;

// Whether the shape is `tail` after any number of ones. Reshapes keep the order of elements, so
// this settles which axis a vector lies along.
bool has_shape(Match& m, const Value* value, const Shape& tail) {
  const Shape* shape = m.shape(value);
  if (!shape || shape->size() < tail.size()) return false;
  Shape wanted(shape->size() - tail.size(), 1);
  wanted.insert(wanted.end(), tail.begin(), tail.end());
  return equal(*shape, wanted) == Truth::yes;
}

bool counts_from_zero(Match& m, const Value* value) {
  if (const Node* range = produced_by(value, "Range"))
    return m.scalar(range->input(0)) == 0 && m.scalar(range->input(2)) == 1;
  const Tensor* constant = m.constant(value);
  if (!constant || !is_integer(constant->dtype())) return false;
  int64_t expected = 0;
  return std::ranges::all_of(constant->ints(), [&](int64_t index) { return index == expected++; });
}

// Leaves in `mask` the condition under which a float mask admits a key.
Outcome prove_bias_is_a_mask(Match& m, Edit& edit, const Value*& mask) {
  const Node* where = produced_by(mask, "Where");
  const auto inside = where ? m.scalar(where->input(1)) : std::nullopt;
  const auto outside = where ? m.scalar(where->input(2)) : std::nullopt;
  if (!inside || !outside)
    return m.decline("not-block-diagonal", "{} must choose between two constants", mask);
  if (!(std::abs(*inside) <= 1e-3 && *outside <= round_to(m.dtype(mask), kHighestMaskValue)))
    return m.decline("weak-mask", "{} holds {} and {}, and a mask holds 0 and {} or less", mask,
                     *inside, *outside, kHighestMaskValue);
  assume_small_scores(edit, *outside, m.dtype(m.root().input(0)));
  mask = before_reshapes(where->input(0));
  return Outcome::ok();
}

// segment[token] is the number of boundaries at or before the token, plus any constant.
Outcome trace_segments(Match& m, const Value* segments, const Value*& boundaries) {
  Analysis& analysis = m.analysis();
  if (const Node* shift = segments->producer(); shift && (shift->is("Sub") || shift->is("Add")) &&
                                                is_integer(m.dtype(segments)) &&
                                                m.scalar(shift->input(1)))
    segments = before_index_moves(analysis, shift->input(0));
  const Node* sum = produced_by(segments, "ReduceSum");
  const Node* cast = sum && sum->input(0) ? sum->input(0)->producer() : nullptr;
  const Node* test =
      cast && is_cast(*cast) && cast->input(0) ? cast->input(0)->producer() : nullptr;
  if (!test || !(test->is("GreaterOrEqual") || test->is("LessOrEqual")) ||
      bit_width(m.dtype(segments)) < 32 || !reduces_last_axis(analysis, *sum))
    return m.decline("not-block-diagonal", "{} must count the boundaries up to each token",
                     segments);
  const size_t token_slot = test->is("GreaterOrEqual") ? 0 : 1;
  const Value* tokens = test->input(token_slot);
  const Value* row = test->input(1 - token_slot);
  if (!has_shape(m, tokens, {m.dim("T"), 1}) ||
      !counts_from_zero(m, before_index_moves(analysis, tokens)))
    return m.decline("not-block-diagonal", "{} must be a column that counts the {} tokens from 0",
                     m.describe(tokens), m.dim("T"));
  GRAFT_TRY(m.prove_dtype(row, {DType::int32, DType::int64}));
  GRAFT_TRY(m.prove_shape(row, "[..., Boundaries]"));
  if (!has_shape(m, row, {m.dim("Boundaries")}))
    return m.decline("not-block-diagonal", "{} must be one row of boundaries", m.describe(row));
  boundaries = before_index_moves(analysis, row);
  return Outcome::ok();
}

Outcome trace_mask(Match& m, Edit& edit, const Value* mask, const Value*& boundaries) {
  const Dim tokens = m.dim("T");
  GRAFT_TRY(m.prove_shape(mask, "[..., T, T]"));
  mask = before_reshapes(before_float_casts(m.analysis(), before_reshapes(mask)));
  if (m.dtype(mask) != DType::boolean) GRAFT_TRY(prove_bias_is_a_mask(m, edit, mask));
  if (const Node* same = produced_by(mask, "Equal")) {
    for (const size_t slot : {0U, 1U}) {
      const Value* column = same->input(slot);
      const Value* row = same->input(1 - slot);
      const Value* segments = before_index_moves(m.analysis(), column);
      if (has_shape(m, column, {tokens, 1}) && has_shape(m, row, {tokens}) &&
          segments == before_index_moves(m.analysis(), row))
        return trace_segments(m, segments, boundaries);
    }
  }
  return m.decline("not-block-diagonal", "{} must compare each token's segment with each other's",
                   mask);
}

Outcome prove_kernel_can_attend(Match& m, const Node& old) {
  GRAFT_TRY(m.prove_attributes_among(old, {"scale", "q_num_heads", "kv_num_heads", "is_causal",
                                           "softcap", "qk_matmul_output_mode"}));
  GRAFT_TRY(m.prove_outputs_unused(old, 1));
  if (old.int_or("is_causal", 0) != 0 || old.float_or("softcap", 0) != 0 ||
      old.float_or("scale", 1) == 0)
    return m.decline("kernel-limit", "the kernel has no causal mode, softcap or scale of 0");
  GRAFT_TRY(m.prove_dtype(old.input(0), {DType::float32, DType::float16}));
  GRAFT_TRY(m.prove_shape(old.input(0), "[...]"));
  const bool has_head_axis = m.shape(old.input(0))->size() == 4;
  for (size_t slot = 0; slot < 3; ++slot) {
    GRAFT_TRY(m.prove_same_dtype(old.input(slot), old.input(0)));
    GRAFT_TRY(m.prove_shape(old.input(slot), has_head_axis ? "[1, _, T, _]" : "[1, T, _]"));
  }
  const auto heads = [&](size_t slot, std::string_view attribute) {
    return has_head_axis ? (*m.shape(old.input(slot)))[1] : old.int_or(attribute, 0);
  };
  m.bind("N", heads(0, "q_num_heads"));
  if (!(m.dim("N").value() > 0) || m.dim("N") != heads(1, "kv_num_heads"))
    return m.decline("kernel-limit", "the kernel needs one fixed head count, not {} and {}",
                     m.dim("N"), heads(1, "kv_num_heads"));
  return Outcome::ok();
}

const Value* token_rows(Match& m, Edit& edit, const Value* x) {
  if (m.shape(x)->size() == 4) return as_token_rows(edit, x);
  const Value* source = before_reshapes(x);
  const Shape* shape = m.shape(source);
  const bool is_rows = shape && equal(*shape, {m.dim("T"), m.shape(x)->back()}) == Truth::yes;
  return is_rows ? source : build::squeeze(edit, x, {0});
}

// The mask starts a sequence at each boundary that is a token's place, whatever their order.
const Value* in_order(Edit& edit, const Value* boundaries, const Value* tokens) {
  const Value* zero = edit.ints({0});
  const Value* inside =
      edit.op("Min", {edit.op("Max", {build::cast(edit, boundaries, DType::int64), zero}), tokens});
  return edit.op("Unique", {build::concat(edit, {zero, inside, tokens}, 0)});
}

// `rows` is the result as `[tokens, heads * size]`.
Outcome replace_result(Match& m, Edit& edit, const Value* old, const Value* rows, bool by_head) {
  if (by_head)
    rows =
        build::transpose(edit, build::reshape(edit, rows, {0, *m.dim("N").value(), -1}), {1, 0, 2});
  const Node* reader = sole_reader(old);
  if (reader && reader->is("Squeeze") && m.analysis().of(*reader).ints(1, "axes") == Ints{0})
    return edit.replace(reader->output(), rows);
  return edit.replace(old, build::unsqueeze(edit, rows, {0}));
}

}  // namespace

Surgeon block_diagonal_attention_to_packed_mha() {
  Pattern p;
  const Var q = p.value("q"), k = p.value("k"), v = p.value("v"), mask = p.value("mask");
  p.root("Attention", {q, k, v, mask});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    GRAFT_TRY(prove_kernel_can_attend(m, old));
    const Value* boundaries = nullptr;
    GRAFT_TRY(trace_mask(m, edit, m[mask], boundaries));
    if (const Shape* shape = m.shape(boundaries); !shape || shape->size() != 1)
      boundaries = build::reshape(edit, boundaries, {-1});

    Attributes attributes = {{"num_heads", *m.dim("N").value()}};
    if (const auto* scale = old.find<float>("scale")) attributes.push_back({"scale", *scale});
    const Inputs operands = {token_rows(m, edit, m[q]), token_rows(m, edit, m[k]),
                             token_rows(m, edit, m[v])};
    if (m.options().get<std::string>("boundaries") == "ordered" && !m.exact()) {
      assume_ordered_boundaries(edit);
    } else {
      boundaries = in_order(edit, boundaries, build::size_of(edit, operands[0], 0));
    }
    return replace_result(m, edit, old.output(),
                          packed_attention(edit, operands, boundaries, std::move(attributes)),
                          m.shape(q)->size() == 4);
  };

  return {
      .name = "BlockDiagonalAttentionToPackedMHA",
      .summary =
          "Turns Attention over sequences laid end to end into "
          "PackedMultiHeadAttention, which needs no mask.",
      .options =
          {{"boundaries",
            OptionType::string,
            "any",
            "any is exact: the model sorts the boundaries and adds those at both ends. "
            "ordered assumes that they start at 0, never decrease and end at the token count.",
            {"any", "ordered"}}},
      .declines = {"kernel-limit", "not-block-diagonal", "shape-mismatch", "unproven", "weak-mask"},
      .rules = {{std::move(p), rewrite}},
      .traits = {.olive_defaults = {{"boundaries", "ordered"}}}};
}

}  // namespace graft::surgeons
