// Shapes of ONNX Runtime's own operators.
#include <algorithm>

#include "analysis/shapes.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

using Types = std::vector<Type>;

const Shape* of_rank(const NodeFacts& view, size_t slot, size_t rank) {
  return view.shape(slot) && view.shape(slot)->size() == rank ? view.shape(slot) : nullptr;
}

void skip_normalization(const NodeFacts& view, Types& out) {
  out[0] = view.input(0).type;
  if (out.size() > skip_norm::kSumOutput) out[skip_norm::kSumOutput] = out[0];
}

void group_query_attention(const NodeFacts& view, Types& out) {
  out[0].dtype = view.dtype(gqa::kQuery);
  const Shape* query = of_rank(view, gqa::kQuery, 3);
  const int64_t heads = view.node.int_or("num_heads", 0);
  const int64_t kv_heads = view.node.int_or("kv_num_heads", 0);
  if (!query || heads <= 0 || kv_heads <= 0) return;
  const Dim size =
      floor_div((*query)[2], view.node.input(gqa::kKey) ? Dim(heads) : Dim(kv_heads) * 2 + heads);
  out[0].shape = Shape{(*query)[0], (*query)[1], size * heads};
  // A shared buffer keeps its own length, which no symbol stands for.
  Dim length = Dim::blank();
  const Shape* cache = of_rank(view, gqa::kPastKey, 4);
  if (const auto total = view.ints(gqa::kTotalLength);
      cache && (*cache)[2].value() && total && total->size() == 1)
    length = view.node.int_or("sliding_window_cache", 0) != 0 ? (*cache)[2]
                                                              : max((*cache)[2], total->front());
  for (size_t slot = 1; slot <= 2 && slot < out.size(); ++slot) {
    const size_t past = gqa::kPastKey + slot - 1;
    out[slot] = {view.node.input(past) ? view.dtype(past) : out[0].dtype,
                 Shape{(*query)[0], kv_heads, length, size}};
  }
}

void multi_head_attention(const NodeFacts& view, Types& out) {
  for (Type& type : out) type.dtype = view.dtype(mha::kQuery);
  const Shape* query = view.shape(mha::kQuery);
  if (!query || query->size() < 3) return;
  Dim width = query->size() == 5 ? (*query)[2] * (*query)[4] : (*query)[2];
  if (view.node.input(mha::kValue)) width = Dim::blank();
  if (const Shape* value = of_rank(view, mha::kValue, 3)) width = (*value)[2];
  if (const Shape* value = of_rank(view, mha::kValue, 4)) width = (*value)[1] * (*value)[3];
  out[0].shape = Shape{(*query)[0], (*query)[1], width};
  for (size_t slot = 1; slot <= 2 && slot < out.size(); ++slot) {
    const Shape* past = of_rank(view, mha::kPastKey + slot - 1, 4);
    const Shape* added = of_rank(view, mha::kKey, 3);
    if (past && added && !view.node.input(mha::kPastLength))
      out[slot].shape = Shape{(*past)[0], (*past)[1], (*past)[2] + (*added)[1], (*past)[3]};
  }
}

void packed_multi_head_attention(const NodeFacts& view, Types& out) {
  out[0].dtype = view.dtype(0);
  if (const Shape* packed = of_rank(view, 0, 4))
    out[0].shape = Shape{(*packed)[0], (*packed)[1] * (*packed)[3]};
  if (of_rank(view, 0, 2) && of_rank(view, 2, 2))
    out[0].shape = Shape{view.shape(0)->front(), view.shape(2)->back()};
}

void matmul_nbits(const NodeFacts& view, Types& out) {
  out[0] = view.input(0).type;
  const auto* width = view.node.find<int64_t>("N");
  if (out[0].shape && !out[0].shape->empty())
    out[0].shape->back() = width ? Dim(*width) : Dim::blank();
}

void gather_block_quantized(const NodeFacts& view, Types& out) {
  out[0].dtype = view.dtype(2);
  const Shape* table = of_rank(view, 0, 2);
  if (!table || !view.shape(1) || view.node.int_or("gather_axis", 0) != 0) return;
  const int64_t bits = view.node.int_or("bits", 4);
  const int64_t per_element = view.dtype(0) == DType::uint8 && bits > 0 ? 8 / bits : 1;
  out[0].shape.emplace(*view.shape(1)).push_back(table->back() * per_element);
}

void causal_conv_with_state(const NodeFacts& view, Types& out) {
  for (Type& type : out) type.dtype = view.dtype(0);
  if (view.node.int_or("input_channels", 0) == 0) out[0] = view.input(0).type;
  if (out.size() > 1 && view.shape(3)) out[1].shape = *view.shape(3);
}

void linear_attention(const NodeFacts& view, Types& out) {
  for (Type& type : out) type.dtype = view.dtype(0);
  if (out.size() > 1 && view.node.input(3)) out[1] = view.input(3).type;
  const Shape* value = of_rank(view, 2, 3);
  const int64_t heads = view.node.int_or("q_num_heads", 0);
  const int64_t kv_heads = view.node.int_or("kv_num_heads", 0);
  if (value && heads > 0 && kv_heads > 0)
    out[0].shape.emplace(*value).back() = value->back() * std::max<int64_t>(heads / kv_heads, 1);
}

}  // namespace

const ShapeRules& runtime_shape_rules() {
  static const ShapeRules rules = {
      {"BiasGelu", same_as_input},
      {"CausalConvWithState", causal_conv_with_state},
      {"FastGelu", same_as_input},
      {"GatherBlockQuantized", gather_block_quantized},
      {"Gelu", same_as_input},
      {"GroupNorm", same_as_input},
      {"GroupQueryAttention", group_query_attention},
      {"LinearAttention", linear_attention},
      {"MatMulNBits", matmul_nbits},
      {"MoE", same_as_input},
      {"MultiHeadAttention", multi_head_attention},
      {"PackedMultiHeadAttention", packed_multi_head_attention},
      {"QMoE", same_as_input},
      {"QuickGelu", same_as_input},
      {"RotaryEmbedding", same_as_input},
      {"SkipLayerNormalization", skip_normalization},
      {"SkipSimplifiedLayerNormalization", skip_normalization},
  };
  return rules;
}

}  // namespace graft
