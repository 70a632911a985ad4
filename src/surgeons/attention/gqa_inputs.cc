#include "surgeons/attention/gqa_inputs.h"

#include "rewrite/build.h"
#include "surgeons/attention/attention_edits.h"

namespace graft::surgeons {
namespace {

const Value* as_counts(Edit& edit, const Value* padding) {
  return edit.analysis().dtype(padding) == DType::int32 ? padding
                                                        : build::cast(edit, padding, DType::int64);
}

// [batch, queries, keys]: fewer than `window` real tokens lie between the key and the query.
const Value* within_tokens(Edit& edit, const Value* padding, const Value* queries, int64_t window) {
  const Value* counts = edit.op("CumSum", {as_counts(edit, padding), edit.scalar(DType::int64, 1)});
  const Value* keys = build::size_of(edit, padding, 1);
  const Value* at_queries =
      edit.op("Slice", {counts, edit.op("Sub", {keys, queries}), keys, edit.ints({1})});
  const Value* distance = edit.op(
      "Sub", {build::unsqueeze(edit, at_queries, {2}), build::unsqueeze(edit, counts, {1})});
  return edit.op(
      "Less", {distance, edit.scalar(edit.analysis().dtype(counts), static_cast<double>(window))});
}

}  // namespace

const Value* total_length(Edit& edit, const Attention& attention, const MaskMeaning& mask,
                          const Value* query) {
  const Value* length = mask.padding
                            ? build::size_of(edit, mask.padding, 1)
                            : edit.op("Add", {build::size_of(edit, attention.key_cache.past, 2),
                                              build::size_of(edit, query, 1)});
  if (const auto known = edit.analysis().scalar(length)) return edit.scalar(DType::int32, *known);
  return build::cast(edit, build::squeeze(edit, length, {0}), DType::int32);
}

const Value* last_key_of_full_rows(Edit& edit, const Value* total, const Value* query) {
  const Value* last = edit.op("Expand", {edit.op("Sub", {total, edit.scalar(DType::int32, 1)}),
                                         build::size_of(edit, query, 0)});
  const Tensor* known = edit.analysis().constant(last);
  return known ? edit.constant(*known) : last;
}

const Value* last_key_of_right_padded_rows(Edit& edit, const Value* padding) {
  const Value* lengths = build::reduce(edit, "ReduceSum", as_counts(edit, padding), {1}, false);
  return build::cast(edit,
                     edit.op("Sub", {lengths, edit.scalar(edit.analysis().dtype(lengths), 1)}),
                     DType::int32);
}

const Value* padding_bias(Edit& edit, const MaskMeaning& mask, const Value* query) {
  const DType dtype = edit.analysis().dtype(query);
  const auto bias_of = [&](const Value* visible) {
    return edit.op("Where", {visible, edit.scalar(dtype, 0), hiding_score(edit, dtype)});
  };
  const Value* real = build::cast(edit, mask.padding, DType::boolean);
  const Value* queries = build::size_of(edit, query, 1);
  if (mask.window && mask.window_counts_tokens) {
    const Value* near = within_tokens(edit, mask.padding, queries, *mask.window);
    return build::unsqueeze(
        edit, bias_of(edit.op("And", {build::unsqueeze(edit, real, {1}), near})), {1});
  }
  return edit.op("Expand", {build::unsqueeze(edit, bias_of(real), {1, 2}),
                            build::concat(edit, {queries, edit.ints({1})}, 0)});
}

}  // namespace graft::surgeons
