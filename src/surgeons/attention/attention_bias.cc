#include "surgeons/attention/attention_bias.h"

#include <algorithm>

#include "graft/text.h"
#include "ir/symbolic.h"
#include "recognition/padding_flow.h"
#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

bool each_query_sees_a_key(const MaskedScores& scores, const MaskMeaning* meaning) {
  return meaning && !meaning->padding &&
         (!meaning->causal || proved_at_most(scores.queries, scores.keys));
}

// A bias can only be added to a score. It equals a fill only if the score is lost in the sum.
bool is_weak_fill(const MaskTerm& term, DType dtype) {
  return term.is_boolean() && std::isfinite(term.fill) &&
         (term.fill > kSwampingScore || dtype == DType::float16);
}

bool have_one_fill(const std::vector<MaskTerm>& terms) {
  return std::ranges::all_of(terms, [&](const MaskTerm& term) {
    return term.is_boolean() && term.fill == terms.front().fill;
  });
}

}  // namespace

AttentionBias::AttentionBias(Edit& edit, const Attention& attention, const MaskMeaning* meaning,
                             bool standard)
    : edit_(edit),
      attention_(attention),
      meaning_(meaning),
      standard_(standard),
      dtype_(edit.analysis().dtype(attention.query.value)),
      may_be_blind_(!each_query_sees_a_key(attention.scores, meaning)),
      sum_(sum_of_terms()),
      range_(range_of_mask(edit.analysis(), sum_)) {}

// Of rank 4, in the type of the queries or in the wider one that a term has.
const Value* AttentionBias::sum_of_terms() {
  Analysis& analysis = edit_.analysis();
  const std::vector<MaskTerm>& terms = attention_.scores.terms;
  DType dtype = dtype_;
  for (const MaskTerm& term : terms)
    if (!term.is_boolean() && bit_width(analysis.dtype(term.value)) > bit_width(dtype))
      dtype = analysis.dtype(term.value);
  const Value* sum = nullptr;
  for (const MaskTerm& term : terms) {
    const Value* shown = sum ? sum : edit_.scalar(dtype, 0);
    if (term.is_boolean()) {
      // Beside other terms, the fill decides which hidden keys a blind row falls back on.
      const bool keeps_fill =
          std::isinf(term.fill) || (!have_one_fill(terms) && !is_weak_fill(term, dtype_));
      const Value* hidden =
          keeps_fill ? edit_.scalar(dtype, term.fill) : hiding_score(edit_, dtype);
      sum =
          edit_.op("Where", term.kind == MaskTerm::Kind::keeps ? Inputs{term.value, shown, hidden}
                                                               : Inputs{term.value, hidden, shown});
    } else if (const Value* own = build::cast(edit_, term.value, dtype);
               term.kind == MaskTerm::Kind::floor) {
      sum = edit_.op("Max", {shown, own});
    } else {
      sum = sum ? edit_.op("Add", {own, sum}) : own;
    }
  }
  Ints missing;
  while (missing.size() + analysis.shape(sum)->size() < 4) missing.push_back(std::ssize(missing));
  return build::unsqueeze(edit_, sum, missing);
}

bool AttentionBias::has_weak_fill() const {
  return std::ranges::any_of(attention_.scores.terms,
                             [&](const MaskTerm& term) { return is_weak_fill(term, dtype_); });
}

Outcome AttentionBias::prove_faithful() {
  Analysis& analysis = edit_.analysis();
  for (const MaskTerm& term : attention_.scores.terms)
    if (term.is_boolean()) assume_small_scores(edit_, term.fill, dtype_);
  if (!may_be_blind_ || !has_weak_fill() || have_one_fill(attention_.scores.terms))
    return Outcome::ok();

  // A blind row now weighs filled scores against others, which no bias can imitate.
  MaskedScores hiding = attention_.scores;
  std::erase_if(hiding.terms, [&](const MaskTerm& term) {
    if (term.kind != MaskTerm::Kind::added) return false;
    const MaskRange range = range_of_mask(analysis, term.value);
    return !range.may_be_infinite && range.lowest > kMaskingScore / 10;
  });
  MaskMeaning meaning;
  if (interpret_mask(analysis, hiding, meaning) && each_query_sees_a_key(hiding, &meaning))
    return Outcome::ok();
  if (!meaning_ || !meaning_->padding)
    return Outcome::declined(
        "weak-mask",
        text("a query may see no key, and its result then depends on how the finite scores that {} "
             "and the other masks give compare",
             attention_.scores.terms.front().value));
  meaning = *meaning_;
  GRAFT_TRY(prove_padding_stays_apart(analysis, attention_, false, meaning));
  assume_mask_means(edit_, meaning, dtype_);
  assume_padding_is_unused(edit_, meaning.padding);
  return Outcome::ok();
}

// MultiHeadAttention gives NaN by itself.
bool AttentionBias::restores_blind_rows() const {
  if (!may_be_blind_) return false;
  return attention_.blind_result == 0 ? range_.may_be_infinite || range_.passes_input_on
                                      : range_.may_be_infinite && standard_;
}

const Value* AttentionBias::bias() {
  Analysis& analysis = edit_.analysis();
  const DType wide = analysis.dtype(sum_);
  // ONNX Runtime's Attention takes the very lowest number for minus infinity.
  const double lowest = -largest_finite(dtype_) * (standard_ ? 1 - epsilon_of(dtype_) / 2 : 1);
  const bool needs_infinity = range_.may_be_infinite && may_be_blind_ &&
                              !(restores_blind_rows() && range_.has_room_below(dtype_));
  const Value* bias = sum_;
  if (!needs_infinity || standard_ || wide != dtype_) {
    bias = edit_.op("Max", {sum_, edit_.scalar(wide, lowest)});
    if (needs_infinity) {
      const Value* is_infinite = edit_.op("Equal", {build::cast(edit_, sum_, DType::float32),
                                                    edit_.scalar(DType::float32, -HUGE_VAL)});
      bias = edit_.op("Where", {is_infinite, sum_, bias});
    }
  }
  bias = build::cast(edit_, bias, dtype_);

  // The kernels broadcast a bias over batch and heads only.
  const Shape& shape = *analysis.shape(bias);
  if (shape[2] == attention_.scores.queries && shape[3] == attention_.scores.keys) return bias;
  const auto tokens = [&](const Heads& heads) {
    const Value* shared = build::size_from_inputs(edit_, heads.sizes.tokens, heads.value);
    return shared ? shared
                  : build::size_of(edit_, heads.value, HeadSizes::token_axis(heads.layout));
  };
  return edit_.op(
      "Expand",
      {bias, build::concat(edit_, {tokens(attention_.query), tokens(attention_.key)}, 0)});
}

const Value* AttentionBias::best_of_rows() {
  return build::cast(edit_, build::reduce(edit_, "ReduceMax", sum_, {3}, true), DType::float32);
}

// No float16 bias swamps a score. A query of zeros gives all keys one score just as well.
Heads AttentionBias::query() {
  const Heads& query = attention_.query;
  const bool is_narrowed = edit_.analysis().dtype(sum_) != dtype_;
  if (dtype_ != DType::float16 || !may_be_blind_ ||
      !(is_narrowed ? range_.lowest <= kSwampingScore : has_weak_fill()))
    return query;
  const double swamping = is_narrowed ? kSwampingScore : -largest_finite(dtype_) / 2;
  const Value* sees = edit_.op("Greater", {best_of_rows(), edit_.scalar(DType::float32, swamping)});
  return {edit_.op("Where",
                   {sees, in_layout(edit_, query, HeadLayout::by_head), edit_.scalar(dtype_, 0)}),
          HeadLayout::by_head, query.sizes};
}

Heads AttentionBias::restored(const Heads& result) {
  if (!restores_blind_rows()) return result;
  const Value* blind = edit_.op("Equal", {best_of_rows(), edit_.scalar(DType::float32, -HUGE_VAL)});
  const Value* fill = edit_.scalar(dtype_, attention_.blind_result);
  // Right behind the operator, where `absorb_blind_rows` finds it if the mask is understood.
  if (meaning_ && result.layout == HeadLayout::merged && (*edit_.analysis().shape(sum_))[1] == 1)
    return {edit_.op("Where", {build::squeeze(edit_, blind, {1}), fill, result.value}),
            result.layout, result.sizes};
  return {edit_.op("Where", {blind, fill, in_layout(edit_, result, HeadLayout::by_head)}),
          HeadLayout::by_head, result.sizes};
}

}  // namespace graft::surgeons
