#include "ops/runtime_ops.h"

#include <algorithm>

#include "graft/model.h"

namespace graft {
namespace {

constexpr DType kF32 = DType::float32;
constexpr DType kF16 = DType::float16;
constexpr DType kBf16 = DType::bfloat16;

// The kernels that a provider lacks, of those that some provider has.
struct Gap {
  std::string_view provider;
  std::string_view op;  // Empty for all.
  DType dtype;          // Undefined for all.
};

constexpr Gap kGaps[] = {
    {"cpu", {}, kBf16},
    {"cpu", "BiasGelu", kF16},
    {"cpu", "PackedMultiHeadAttention", {}},
    {"cuda", "GroupQueryAttention", kF32},
    {"cuda", "QMoE", kF32},
    {"dml", {}, kBf16},
    {"dml", "MoE", {}},
    {"dml", "PackedMultiHeadAttention", {}},
    {"dml", "QMoE", {}},
    {"webgpu", {}, kBf16},
    {"webgpu", "PackedMultiHeadAttention", {}},
};

}  // namespace

const RuntimeOp* find_runtime_op(OpId op) {
  static const std::vector<DType> floats = {kF32, kF16, kBf16};
  static const std::vector<RuntimeOp> ops = {
      {gqa::kOp,
       16,
       4,
       {"num_heads", "kv_num_heads", "scale", "softcap", "local_window_size", "do_rotary",
        "rotary_interleaved", "smooth_softmax", "qk_output", "k_quant_type", "v_quant_type",
        "kv_cache_bit_width", "qk_norm_epsilon"},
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
      {ms("Gelu"), 1, 1, {}, floats},
      {ms("BiasGelu"), 2, 1, {}, floats},
      {ms("FastGelu"), 2, 1, {}, floats},
      {ms("QuickGelu"), 1, 1, {"alpha"}, floats},
      {ms("RotaryEmbedding"),
       4,
       1,
       {"interleaved", "num_heads", "rotary_embedding_dim", "scale", "is_packed_batching"},
       floats},
      {ms("MatMulNBits"), 6, 1, {"K", "N", "bits", "block_size", "accuracy_level"}, floats},
      {ms("GatherBlockQuantized"),
       4,
       1,
       {"bits", "block_size", "gather_axis", "quantize_axis"},
       {DType::uint8, DType::uint4, DType::int4}},
      {moe::kOp,
       8,
       1,
       {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
        "swiglu_limit", "normalize_routing_weights", "use_sparse_mixer"},
       floats},
      {qmoe::kOp,
       15,
       1,
       {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
        "swiglu_limit", "normalize_routing_weights", "use_sparse_mixer", "expert_weight_bits",
        "block_size", "quant_type", "weights_prepacked", "accuracy_level"},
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

bool provider_runs(std::string_view provider, OpId op, DType dtype) {
  return std::ranges::none_of(kGaps, [&](const Gap& gap) {
    return gap.provider == provider && (gap.op.empty() || gap.op == op.type) &&
           (gap.dtype == DType::undefined || gap.dtype == dtype);
  });
}

bool provider_broadcasts_skip(std::string_view provider) {
  return provider != "cuda" && provider != "webgpu";
}

bool provider_takes_attention_bias(std::string_view provider) {
  return provider.empty() || provider == "cpu" || provider == "webgpu";
}

bool provider_borrows_caches(std::string_view provider) {
  return provider.empty() || provider == "cpu" || provider == "cuda";
}

bool provider_normalizes_heads(std::string_view provider) {
  return provider.empty() || provider == "cuda" || provider == "webgpu";
}

}  // namespace graft
