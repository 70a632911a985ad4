#include "surgeons/attention/attention_edits.h"

#include "recognition/head_norm.h"
#include "rewrite/build.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

// A norm of each head that stands behind a transpose is made in front of it, which spares both
// that transpose and the one back.
const Value* normalized_by_token(Edit& edit, const Heads& heads) {
  Analysis& analysis = edit.analysis();
  const Node* norm = norm_of_last_axis(analysis, heads.value);
  const std::optional<Heads> source =
      norm ? trace_heads(analysis, {norm->input(0), heads.sizes.variables()}, heads.sizes,
                         LookThrough::moves)
           : std::nullopt;
  if (!source || source->layout < HeadLayout::by_token || source->sizes.heads != heads.sizes.heads)
    return nullptr;
  Inputs operands = norm->inputs();
  operands[0] = in_layout(edit, *source, HeadLayout::by_token);
  return edit.op(norm->op(), operands, norm->attributes);
}

}  // namespace

Var spelled_attention(Pattern& p) {
  const Var weights = p.optional("Cast", p.op("Softmax", {p.value("scores")}));
  const Var guarded =
      p.any_of({p.op("Where", {p.value("is_nan"), p.value("zero"), weights}), weights});
  const Var of_keys = p.any_of({p.op("Slice", {guarded, rest}), guarded});
  const Var restated = p.optional("Identity", p.optional("Cast", p.optional("Identity", of_keys)));
  return p.op("MatMul",
              {p.any_of({p.op("Reshape", {restated, rest}), restated}), p.value("values")});
}

const Value* in_layout(Edit& edit, const Heads& heads, HeadLayout layout) {
  if (heads.layout == layout) return heads.value;
  if (heads.layout == HeadLayout::transposed)
    return in_layout(
        edit, {build::transpose(edit, heads.value, {0, 1, 3, 2}), HeadLayout::by_head, heads.sizes},
        layout);
  const Ints swap = {0, 2, 1, 3};
  const Value* by_token = heads.value;
  if (heads.layout == HeadLayout::by_head) {
    by_token = normalized_by_token(edit, heads);
    if (!by_token) by_token = build::transpose(edit, heads.value, swap);
  }
  if (heads.layout == HeadLayout::merged)
    by_token = build::reshape(edit, by_token, {0, 0, heads.sizes.heads, heads.sizes.size});
  if (layout == HeadLayout::merged)
    return build::reshape(edit, by_token, {0, 0, heads.sizes.heads * heads.sizes.size});
  return layout == HeadLayout::by_head ? build::transpose(edit, by_token, swap) : by_token;
}

Outcome replace_heads(Edit& edit, const Element& original, Heads result) {
  Analysis& analysis = edit.analysis();
  result.value = build::cast(edit, result.value, analysis.dtype(original.value));
  const HeadSizes& sizes = result.sizes;
  const auto is_in = [&](HeadLayout layout) {
    return original.index == sizes.index(layout, sizes.variables());
  };
  if (is_in(HeadLayout::merged) &&
      analysis.type(original.value).shape == sizes.shape(HeadLayout::merged))
    return edit.replace(original.value, in_layout(edit, result, HeadLayout::merged));
  for (const Heads& later : regroupings_of(analysis, original, sizes))
    GRAFT_TRY(edit.replace(later.value, in_layout(edit, result, later.layout)));
  for (const HeadLayout layout : {HeadLayout::by_head, HeadLayout::by_token})
    if (is_in(layout)) return edit.replace(original.value, in_layout(edit, result, layout));
  // What is left is [batch * heads, tokens, size].
  const Value* by_head = in_layout(edit, result, HeadLayout::by_head);
  const Value* shape = build::concat(
      edit, {edit.ints({-1}), build::size_of(edit, by_head, 2), edit.ints({sizes.size})}, 0);
  return edit.replace(original.value, edit.op("Reshape", {by_head, shape}));
}

const Value* hiding_score(Edit& edit, DType dtype) {
  return edit.scalar(dtype, -largest_finite(dtype) / 2);
}

void assume_small_scores(Edit& edit, double score, DType dtype) {
  if (!hides_any_score(score, dtype))
    edit.assume("small-scores", text("attention scores are small beside {}", -score));
}

// Verification takes the first name in each of these messages for the input that it speaks of.
void assume_mask_means(Edit& edit, const MaskMeaning& mask, DType dtype) {
  assume_small_scores(edit, mask.weakest_hiding, dtype);
  if (mask.assumes_binary) edit.assume("binary-mask", text("{} holds only 0 and 1", mask.padding));
  if (mask.assumes_width)
    edit.assume("mask-width", text("{} has {}one column for each past and new token", mask.padding,
                                   mask.width == PaddingWidth::cut ? "at least " : ""));
}

void assume_padding_is_unused(Edit& edit, const Value* padding) {
  edit.assume(
      "padded-positions",
      text("outputs at the zeros of {} are not used; they may hold other numbers", padding));
}

}  // namespace graft::surgeons
