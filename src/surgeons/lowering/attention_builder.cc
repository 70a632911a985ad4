#include "surgeons/lowering/attention_builder.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

constexpr int64_t kAttentionSince = 23;

const Value* swap_heads_and_tokens(Edit& edit, const Value* x) {
  return transpose(edit, x, {0, 2, 1, 3});
}

// Each head of `x` serves a run of consecutive query heads.
const Value* repeat_heads(Edit& edit, const Value* x, const Value* query) {
  if (same_size(edit, x, 1, query, 1)) return x;
  const Value* heads = size_of(edit, query, 1);
  const Value* group = fold(edit, "Div", {heads, size_of(edit, x, 1)});
  const Value* ones = edit.ints({1, 1});
  const Value* repeated =
      edit.op("Expand", {unsqueeze(edit, x, {2}), join_sizes(edit, {ones, group, ones})});
  const Value* sizes =
      join_sizes(edit, {edit.ints({0}), heads, edit.ints({-1}), size_of(edit, x, 3)});
  return edit.op("Reshape", {repeated, sizes});
}

// Before the product, which could overflow float16 otherwise.
const Value* scaled_query(Edit& edit, const Attention& a) {
  const std::optional<int64_t> depth = static_size(edit, a.query, 3);
  if (!a.scale && !depth) {
    const Value* root = edit.op("Sqrt", {cast(edit, size_of(edit, a.query, 3), DType::float32)});
    return edit.op("Div", {a.query, cast(edit, root, a.dtype)});
  }
  const double scale = a.scale ? *a.scale : 1 / std::sqrt(static_cast<double>(depth.value_or(1)));
  return scale == 1 ? a.query : edit.op("Mul", {a.query, edit.scalar(a.dtype, scale)});
}

const Value* capped(Edit& edit, const Attention& a, const Value* scores) {
  if (a.softcap <= 0) return scores;
  const Value* cap = edit.scalar(a.dtype, a.softcap);
  return edit.op("Mul", {edit.op("Tanh", {edit.op("Div", {scores, cap})}), cap});
}

const Value* weights_of(Edit& edit, const Attention& a, const Value* scores) {
  if (a.sink) {
    const Value* column = join_sizes(edit, {size_of(edit, a.query, 0), size_of(edit, a.query, 1),
                                            size_of(edit, a.query, 2), edit.ints({1})});
    const Value* sinks = edit.op("Expand", {reshape(edit, a.sink, {-1, 1, 1}), column});
    scores = concat(edit, {scores, sinks}, 3);
  }
  if (a.softmax_dtype) scores = cast(edit, scores, *a.softmax_dtype);
  const Value* weights = edit.op("Softmax", {scores}, {{"axis", int64_t{-1}}});
  if (a.softmax_dtype) weights = cast(edit, weights, a.dtype);
  if (a.sink) weights = slice(edit, weights, 3, 0, -1);
  if (!a.may_hide_all) return weights;
  const Value* sees_nothing = edit.op(
      "Equal", {reduce(edit, "ReduceMax", a.mask, {-1}, true), minus_infinity(edit, a.dtype)});
  return edit.op("Where", {sees_nothing, edit.scalar(a.dtype, 0), weights});
}

}  // namespace

const Value* expose_heads(Edit& edit, const Value* x, int64_t heads) {
  const std::optional<int64_t> width = static_size(edit, x, 2);
  return reshape(edit, x, {0, 0, heads, width ? *width / heads : -1});
}

const Value* hide_heads(Edit& edit, const Value* x) {
  const std::optional<int64_t> heads = static_size(edit, x, 2), depth = static_size(edit, x, 3);
  return reshape(edit, x, {0, 0, heads && depth ? *heads * *depth : -1});
}

const Value* split_heads(Edit& edit, const Value* x, int64_t heads) {
  return swap_heads_and_tokens(edit, expose_heads(edit, x, heads));
}

const Value* merge_heads(Edit& edit, const Value* x) {
  return hide_heads(edit, swap_heads_and_tokens(edit, x));
}

const Value* within(Edit& edit, const Value* query_positions, const Value* key_positions,
                    Window window) {
  const auto bounded = [&](OpId comparison, OpId direction, int64_t reach) {
    const Value* edge = query_positions;
    if (reach != 0)
      edge = edit.op(direction, {edge, edit.ints({std::min<int64_t>(reach, INT32_MAX)})});
    return edit.op(comparison, {key_positions, edge});
  };
  const Value* before = window.ahead ? bounded("LessOrEqual", "Add", *window.ahead) : nullptr;
  if (!window.behind) return before;
  const Value* after = bounded("GreaterOrEqual", "Sub", *window.behind);
  return before ? edit.op("And", {before, after}) : after;
}

const Value* minus_infinity(Edit& edit, DType dtype) {
  return edit.scalar(dtype, -std::numeric_limits<double>::infinity());
}

const Value* masked(Edit& edit, const Value* bias, const Value* allowed, DType dtype) {
  if (!allowed) return bias;
  return edit.op("Where",
                 {allowed, bias ? bias : edit.scalar(dtype, 0), minus_infinity(edit, dtype)});
}

std::optional<float> runtime_scale(const Node& node) {
  const float scale = node.float_or("scale", 0);
  return scale == 0 ? std::nullopt : std::optional(scale);
}

AttentionSteps spell_out(Edit& edit, const Attention& a) {
  const Value* keys = transpose(edit, repeat_heads(edit, a.key, a.query), {0, 1, 3, 2});
  Inputs scores = {edit.op("MatMul", {scaled_query(edit, a), keys})};
  // The cap comes first: after the mask it would turn minus infinity into a finite score.
  scores.push_back(capped(edit, a, scores.back()));
  scores.push_back(a.mask ? edit.op("Add", {scores.back(), a.mask}) : scores.back());
  scores.push_back(weights_of(edit, a, scores.back()));
  const Value* result = edit.op("MatMul", {scores.back(), repeat_heads(edit, a.value, a.query)});
  return {std::move(scores), result};
}

const Value* attend(Edit& edit, const Attention& a) {
  // ONNX Runtime 1.26 caps after masking, and the operator takes the square root of its scale.
  if (edit.opset() < kAttentionSince || a.softcap > 0 || a.sink || a.scale.value_or(1) < 0)
    return spell_out(edit, a).result;
  const Value* mask = a.mask;
  // The kernel does not broadcast a mask over the queries.
  if (mask && !same_size(edit, mask, -2, a.query, 2))
    mask = edit.op("Expand", {mask, join_sizes(edit, {size_of(edit, a.query, 2), edit.ints({1})})});
  Attributes attributes;
  if (a.scale) attributes.push_back({"scale", *a.scale});
  return edit.op("Attention", {a.query, a.key, a.value, mask}, std::move(attributes));
}

}  // namespace graft::lowering
