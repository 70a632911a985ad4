#include "ops/runtime_ops.h"

#include <algorithm>

#include "graft/model.h"

namespace graft {
namespace {

constexpr DType kF32 = DType::float32;
constexpr DType kF16 = DType::float16;
constexpr DType kBf16 = DType::bfloat16;

}  // namespace

const RuntimeOp* find_runtime_op(OpId op) {
  static const std::vector<DType> floats = {kF32, kF16, kBf16};
  static const std::vector<RuntimeOp> ops = {
      {gqa::kOp,
       17,
       4,
       {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary",
        "rotary_interleaved", "smooth_softmax", "qk_output", "k_quant_type", "v_quant_type",
        "kv_cache_bit_width", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon", "causal",
        "sliding_window_cache"},
       floats},
      {mha::kOp, 10, 4, {"num_heads", "scale", "unidirectional", "mask_filter_value"}, floats},
      {ms("PackedMultiHeadAttention"),
       7,
       1,
       {"num_heads", "scale", "mask_filter_value"},
       {kF32, kF16}},
      {skip_norm::kLayerNorm, 5, 4, {"epsilon"}, floats},
      {skip_norm::kRmsNorm, 4, 4, {"epsilon"}, floats},
      {"SimplifiedLayerNormalization",
       2,
       2,
       {"axis", "epsilon", "stash_type"},
       {kF32, kF16, kBf16, DType::float64}},
      {ms("GroupNorm"), 3, 1, {"groups", "epsilon", "activation", "channels_last"}, {kF32, kF16}},
      {ms("Gelu"), 1, 1, {}, floats},
      {ms("BiasGelu"), 2, 1, {}, floats},
      {ms("FastGelu"), 2, 1, {}, floats},
      {ms("QuickGelu"), 1, 1, {"alpha"}, floats},
      {ms("RotaryEmbedding"),
       4,
       1,
       {"interleaved", "num_heads", "rotary_embedding_dim", "scale", "is_packed_batching"},
       floats},
      {ms("MatMulNBits"),
       6,
       1,
       {"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"},
       floats},
      {ms("GatherBlockQuantized"),
       4,
       1,
       {"bits", "block_size", "gather_axis", "quantize_axis"},
       {DType::uint8, DType::uint4, DType::int4}},
      {moe::kOp,
       8,
       1,
       {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
        "swiglu_limit", "swiglu_limit_after_activation", "normalize_routing_weights",
        "use_sparse_mixer"},
       floats},
      {qmoe::kOp,
       21,
       1,
       {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
        "swiglu_limit", "swiglu_limit_after_activation", "normalize_routing_weights",
        "use_sparse_mixer", "expert_weight_bits", "block_size", "quant_type", "weights_prepacked",
        "accuracy_level", "fc1_expert_weight_bits", "fc2_expert_weight_bits",
        "fc3_expert_weight_bits"},
       floats},
  };
  const auto found = std::ranges::find(ops, op, &RuntimeOp::op);
  return found == ops.end() ? nullptr : &*found;
}

const RuntimeOp* find_runtime_op(const Node& node) {
  static const RuntimeOp early{"LayerNormalization",
                               3,
                               3,
                               {"axis", "epsilon", "stash_type"},
                               {kF32, kF16, kBf16, DType::float64}};
  return node.is(early.op) && node.graph().opsets().version() < 17 ? &early
                                                                   : find_runtime_op(node.op());
}

}  // namespace graft
