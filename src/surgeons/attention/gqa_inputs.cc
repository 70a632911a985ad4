#include "surgeons/attention/gqa_inputs.h"

#include <algorithm>

#include "ops/runtime_ops.h"
#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"
#include "surgeons/attention/token_counts.h"

namespace graft::surgeons {

OptionSpec total_length_option() {
  return {"total_length",
          OptionType::string,
          "mask_width",
          "Where the number of keys comes from, unless padding is a bias. longest_row reads no "
          "size, which WebGPU's graph capture needs.",
          {"mask_width", "longest_row"}};
}

GqaInputs::GqaInputs(Match& m, Edit& edit, const Attention& attention, const MaskMeaning& mask,
                     const Value* query)
    : edit_(edit), provider_(m.provider()), mask_(mask), query_(query), padding_(mask.padding) {
  if (padding_ && mask.width != PaddingWidth::cut) {
    keys_ = build::size_of(edit, padding_, 1);
    return;
  }
  keys_ = edit.op(
      "Add", {build::size_of(edit, attention.key_cache.past, 2), build::size_of(edit, query, 1)});
  // A mask of one column was broadcast.
  if (padding_)
    padding_ = edit.op(
        "Expand", {edit.op("Slice", {padding_, edit.ints({0}), keys_, edit.ints({1})}), keys_});
}

const Value* GqaInputs::total_length() {
  if (const auto known = edit_.analysis().scalar(keys_)) return edit_.scalar(DType::int32, *known);
  return build::cast(edit_, build::squeeze(edit_, keys_, {0}), DType::int32);
}

const Value* GqaInputs::last_key_of_full_rows() {
  const Value* last =
      edit_.op("Expand", {edit_.op("Sub", {total_length(), edit_.scalar(DType::int32, 1)}),
                          build::size_of(edit_, query_, 0)});
  const Tensor* known = edit_.analysis().constant(last);
  return known ? edit_.constant(*known) : last;
}

const Value* GqaInputs::is_real() {
  if (!mask_.test) return build::cast(edit_, padding_, DType::boolean);
  const FlagTest& test = *mask_.test;
  Inputs operands = {build::cast(edit_, padding_, test.dtype),
                     edit_.scalar(test.dtype, test.number)};
  if (test.number_is_first) std::ranges::reverse(operands);
  const Value* answer = edit_.op(OpId(test.op), operands);
  return test.holds_for_one ? answer : edit_.op("Not", {answer});
}

// 1 at real tokens and 0 elsewhere, as integers.
const Value* GqaInputs::flags() {
  const bool is_narrow = edit_.analysis().dtype(padding_) == DType::int32 ||
                         !provider_runs(provider_, "Add", DType::int64);
  const DType dtype = is_narrow ? DType::int32 : DType::int64;
  return build::cast(edit_, mask_.assumes_binary ? padding_ : is_real(), dtype);
}

const Value* GqaInputs::new_tokens() {
  return token_counts(edit_, query_, !provider_.empty() && provider_ != "cpu");
}

void GqaInputs::give_ragged_lengths(const Match& m, bool counts_tokens, Inputs& inputs) {
  const bool by_longest = m.options().get<std::string>("total_length") == "longest_row";
  if (!by_longest && !inputs[gqa::kTotalLength]) inputs[gqa::kTotalLength] = total_length();
  const Value* lengths = build::reduce(edit_, "ReduceSum", flags(), {1}, false);
  // A first prompt's padding then counts as tokens, which no real token sees. Otherwise the kernel
  // would leave their results undefined, or be told of fewer keys than there are queries.
  if (by_longest || counts_tokens)
    lengths = edit_.op("Max", {build::cast(edit_, lengths, DType::int32), new_tokens()});
  if (by_longest)
    inputs[gqa::kTotalLength] = build::reduce(edit_, "ReduceMax", lengths, {0}, false);
  const Value* one = edit_.scalar(edit_.analysis().dtype(lengths), 1);
  inputs[gqa::kLastKeyIndex] = build::cast(edit_, edit_.op("Sub", {lengths, one}), DType::int32);
  if (counts_tokens) inputs[gqa::kNewTokens] = new_tokens();
}

// The number of real tokens up to each key.
const Value* GqaInputs::running_counts() {
  return edit_.op("CumSum", {flags(), edit_.scalar(DType::int64, 1)});
}

// The columns of the new tokens, as [batch, queries, 1].
const Value* GqaInputs::at_queries(const Value* by_key) {
  const Value* first = edit_.op("Sub", {keys_, build::size_of(edit_, query_, 1)});
  return build::unsqueeze(edit_, edit_.op("Slice", {by_key, first, keys_, edit_.ints({1})}), {2});
}

const Value* GqaInputs::padding_bias() {
  const DType dtype = edit_.analysis().dtype(query_);
  const auto bias_of = [&](const Value* visible) {
    return edit_.op("Where", {visible, edit_.scalar(dtype, 0), hiding_score(edit_, dtype)});
  };
  const Value* real = is_real();
  const Value* queries = build::size_of(edit_, query_, 1);
  if (!mask_.window || !mask_.window_counts_tokens)
    return edit_.op("Expand", {build::unsqueeze(edit_, bias_of(real), {1, 2}),
                               build::concat(edit_, {queries, edit_.ints({1})}, 0)});
  const Value* counts = running_counts();
  const Value* distance =
      edit_.op("Sub", {at_queries(counts), build::unsqueeze(edit_, counts, {1})});
  const Value* near = edit_.op(
      "Less",
      {distance, edit_.scalar(edit_.analysis().dtype(counts), static_cast<double>(*mask_.window))});
  return build::unsqueeze(
      edit_, bias_of(edit_.op("And", {build::unsqueeze(edit_, real, {1}), near})), {1});
}

const Value* GqaInputs::sees_a_key() {
  if (mask_.blinds_padded_queries) return at_queries(is_real());
  const Value* counts = running_counts();
  if (mask_.window && !mask_.window_counts_tokens) {
    // Less the real tokens that come before the window.
    const Value* one = edit_.scalar(DType::int64, 1);
    const Value* slots =
        edit_.op("Range", {edit_.scalar(DType::int64, 0), build::squeeze(edit_, keys_, {0}), one});
    const Value* starts = edit_.op("Sub", {slots, edit_.ints({*mask_.window - 1})});
    const Value* before = edit_.op("Sub", {counts, flags()});
    const Value* inside = edit_.op("Greater", {starts, edit_.ints({0})});
    starts = edit_.op("Where", {inside, starts, edit_.ints({0})});
    counts =
        edit_.op("Sub", {counts, edit_.op("Gather", {before, starts}, {{"axis", int64_t{1}}})});
  }
  return build::cast(edit_, at_queries(counts), DType::boolean);
}

}  // namespace graft::surgeons
