#include "graft/surgeon.h"

// Every surgeon's factory, in the order in which they are listed.
// clang-format off
#define GRAFT_SURGEONS(X) \
  /* Activations and norms */ \
  X(fuse_gelu) \
  X(fuse_bias_gelu) \
  X(fuse_layer_normalization) \
  X(fuse_rms_normalization) \
  X(fuse_skip_layer_normalization) \
  X(fuse_skip_rms_normalization) \
  X(fuse_bias_skip_layer_normalization) \
  /* Attention and experts */ \
  X(fuse_rotary_embedding) \
  X(fuse_attention) \
  X(attention_to_group_query_attention) \
  X(pack_qkv_for_group_query_attention) \
  X(fuse_group_query_attention_norms) \
  X(unpack_group_query_attention_qkv) \
  X(separate_group_query_attention_rope) \
  X(attention_mask_to_sequence_lengths) \
  X(convert_group_query_attention_kv_cache_to_fp8) \
  X(block_diagonal_attention_to_packed_mha) \
  X(fuse_experts) \
  X(fuse_dense_moe_to_qmoe) \
  X(fuse_block_quantized_moe) \
  /* Lowerings */ \
  X(clip_to_min_max) \
  X(rank4_rms_norm_to_rank3) \
  X(decompose_onnx_rotary_embedding) \
  X(tensor_scatter_to_scatter_nd) \
  X(decompose_attention) \
  X(static_empty_kv) \
  X(simplified_layer_norm_to_l2_norm) \
  X(decompose_quick_gelu) \
  X(decompose_rotary_embedding) \
  X(simplified_layer_norm_to_rms_norm) \
  X(lower_runtime_operators) \
  X(inline_model_local_functions) \
  /* Clean-up */ \
  X(sequence_to_split) \
  X(remove_no_ops) \
  X(fold_constants) \
  X(simplify_shapes) \
  X(size_tail_slices) \
  X(eliminate_common_subexpressions) \
  X(deduplicate_initializers) \
  X(remove_dead_code) \
  /* The interface, algebra and quantisation */ \
  X(fix_dimensions) \
  X(rename_inputs) \
  X(rename_outputs) \
  X(rename_input_dims) \
  X(rename_output_dims) \
  X(reorder_inputs) \
  X(remove_inputs) \
  X(remove_initializer_from_inputs) \
  X(zero_out_input) \
  X(expose_outputs) \
  X(expose_quantized_output) \
  X(last_position_logits) \
  X(add_intermediate_tensors_to_outputs) \
  X(infer_shapes) \
  X(remove_shapes) \
  X(remove_all_tensor_value_shapes) \
  X(replace_erf_with_tanh) \
  X(reciprocal_mul_to_div) \
  X(rms_norm_to_l2_norm) \
  X(pow_reduce_sum_pow_div_to_lp_norm) \
  X(matmul_add_to_gemm) \
  X(gemm_to_matmul_add) \
  X(remove_rope_multi_cache) \
  X(replace_attention_mask_value) \
  X(remove_unused_gqa_cache_outputs) \
  X(packed_attention_to_loop_mha) \
  X(packed_attention_to_packed_mha) \
  X(convert_precision) \
  X(quantize_weights) \
  X(remove_gidx_from_matmul_nbits) \
  X(reblock_matmul_nbits) \
  X(tie_word_embeddings) \
  X(quantize_embedding_int8) \
  X(share_embedding_lm_head) \
  X(remove_qdq) \
  X(qdq_to_clip) \
  X(remove_deq_lin) \
  X(remove_memcpy) \
  X(deduplicate_nodes) \
  X(deduplicate_subgraph_initializers)
// clang-format on

namespace graft {
namespace surgeons {

#define DECLARE(factory) Surgeon factory();
GRAFT_SURGEONS(DECLARE)

}  // namespace surgeons

const Registry& Registry::builtin() {
  static const Registry registry = [] {
    Registry all;
#define ADD(factory) all.add(surgeons::factory());
    GRAFT_SURGEONS(ADD)
    return all;
  }();
  return registry;
}

}  // namespace graft
