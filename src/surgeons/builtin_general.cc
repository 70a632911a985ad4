#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon fix_dimensions();
Surgeon rename_inputs();
Surgeon rename_outputs();
Surgeon rename_input_dims();
Surgeon rename_output_dims();
Surgeon reorder_inputs();
Surgeon remove_inputs();
Surgeon remove_initializer_from_inputs();
Surgeon zero_out_input();
Surgeon expose_outputs();
Surgeon expose_quantized_output();
Surgeon add_intermediate_tensors_to_outputs();
Surgeon infer_shapes();
Surgeon remove_shapes();
Surgeon remove_all_tensor_value_shapes();
Surgeon replace_erf_with_tanh();
Surgeon reciprocal_mul_to_div();
Surgeon rms_norm_to_l2_norm();
Surgeon pow_reduce_sum_pow_div_to_lp_norm();
Surgeon matmul_add_to_gemm();
Surgeon gemm_to_matmul_add();
Surgeon remove_rope_multi_cache();
Surgeon replace_attention_mask_value();
Surgeon remove_unused_gqa_cache_outputs();
Surgeon packed_attention_to_loop_mha();
Surgeon packed_attention_to_packed_mha();
Surgeon remove_gidx_from_matmul_nbits();
Surgeon reblock_matmul_nbits();
Surgeon tie_word_embeddings();
Surgeon quantize_embedding_int8();
Surgeon share_embedding_lm_head();
Surgeon remove_qdq();
Surgeon qdq_to_clip();
Surgeon remove_deq_lin();
Surgeon remove_memcpy();
Surgeon deduplicate_nodes();
Surgeon deduplicate_subgraph_initializers();

void add_general(Registry& registry) {
  for (const auto factory : {
           fix_dimensions,
           rename_inputs,
           rename_outputs,
           rename_input_dims,
           rename_output_dims,
           reorder_inputs,
           remove_inputs,
           remove_initializer_from_inputs,
           zero_out_input,
           expose_outputs,
           expose_quantized_output,
           add_intermediate_tensors_to_outputs,
           infer_shapes,
           remove_shapes,
           remove_all_tensor_value_shapes,
           replace_erf_with_tanh,
           reciprocal_mul_to_div,
           rms_norm_to_l2_norm,
           pow_reduce_sum_pow_div_to_lp_norm,
           matmul_add_to_gemm,
           gemm_to_matmul_add,
           remove_rope_multi_cache,
           replace_attention_mask_value,
           remove_unused_gqa_cache_outputs,
           packed_attention_to_loop_mha,
           packed_attention_to_packed_mha,
           remove_gidx_from_matmul_nbits,
           reblock_matmul_nbits,
           tie_word_embeddings,
           quantize_embedding_int8,
           share_embedding_lm_head,
           remove_qdq,
           qdq_to_clip,
           remove_deq_lin,
           remove_memcpy,
           deduplicate_nodes,
           deduplicate_subgraph_initializers,
       })
    registry.add(factory());
}

}  // namespace graft::surgeons
