#include "surgeons/lowering/sizes.h"

#include <algorithm>
#include <numeric>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"

namespace graft::lowering {
namespace {

// Room for the longest context of any model, at 8 MiB.
constexpr int64_t kLongestIndexTable = 1 << 20;
// Larger results, such as a whole mask, are cheaper to compute than to store.
constexpr int64_t kLargestFolded = 1 << 12;

Dim size_or_blank(Edit& edit, const Value* x, int64_t axis) {
  const Shape* shape = edit.analysis().shape(x);
  const auto counted = shape ? normalize_axis(axis, shape->size()) : std::nullopt;
  return counted ? (*shape)[*counted] : Dim::blank();
}

// Not what is only constant if declared sizes relate as their names say: a cache that doubles as
// its own output buffer breaks that.
const Tensor* literal(Edit& edit, const Value* value) {
  return !value->producer() || produced_by(value, "Constant") ? edit.analysis().constant(value)
                                                              : nullptr;
}

const Value* index_table(Edit& edit, int64_t count) {
  Ints indices(static_cast<size_t>(count));
  std::iota(indices.begin(), indices.end(), 0);
  return edit.constant(Tensor::from_ints(DType::int64, {count}, indices), "indices");
}

}  // namespace

std::optional<int64_t> static_size(Edit& edit, const Value* x, int64_t axis) {
  return size_or_blank(edit, x, axis).value();
}

bool same_size(Edit& edit, const Value* a, int64_t a_axis, const Value* b, int64_t b_axis) {
  return equal(size_or_blank(edit, a, a_axis), size_or_blank(edit, b, b_axis)) == Truth::yes;
}

const Value* fold(Edit& edit, OpId op, const Inputs& inputs, Attributes attributes) {
  const Value* result = edit.op(op, inputs, std::move(attributes));
  if (!std::ranges::all_of(inputs, [&](const Value* input) { return literal(edit, input); }))
    return result;
  const Tensor* known = edit.analysis().constant(result);
  return known && known->size() <= kLargestFolded ? edit.constant(*known) : result;
}

const Value* join_sizes(Edit& edit, const Inputs& parts) {
  return fold(edit, "Concat", parts, {{"axis", int64_t{0}}});
}

const Value* joined(Edit& edit, Inputs parts, int64_t axis) {
  const auto is_empty = [&](const Value* part) { return static_size(edit, part, axis) == 0; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  return build::concat(edit, parts, axis);
}

const Value* with_shape(Edit& edit, const Value* x, const Ints& shape) {
  const Shape* known = edit.analysis().shape(x);
  return known && to_ints(*known) == shape ? x : build::reshape(edit, x, shape);
}

const Value* count_up(Edit& edit, const Value* count, std::optional<int64_t> bound) {
  const auto fits = [](int64_t length) { return length >= 0 && length <= kLongestIndexTable; };
  if (const Tensor* known = literal(edit, count); known && fits(known->ints().at(0)))
    return index_table(edit, known->ints()[0]);
  if (bound && fits(*bound))
    return edit.op("Slice", {index_table(edit, *bound), edit.ints({0}), count});
  return edit.op("Range", {edit.scalar(DType::int64, 0), build::squeeze(edit, count, {0}),
                           edit.scalar(DType::int64, 1)});
}

const Value* pad_end(Edit& edit, const Value* x, int64_t axis, const Value* count,
                     const Value* fill) {
  if (const Tensor* known = literal(edit, count); known && known->ints() == Ints{0}) return x;
  const Shape* shape = edit.analysis().shape(x);
  if (!shape)
    return edit.op("Pad", {x, join_sizes(edit, {edit.ints({0}), count}), fill, edit.ints({axis})});
  const auto zeros = [&](int64_t length) {
    return edit.ints(Ints(static_cast<size_t>(std::max<int64_t>(length, 0))));
  };
  Inputs pads = {zeros(2 * std::ssize(*shape) + axis), count};
  if (axis != -1) pads.push_back(zeros(-1 - axis));
  return edit.op("Pad", {x, join_sizes(edit, pads), fill});
}

}  // namespace graft::lowering
