#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon unpack_group_query_attention_qkv();
Surgeon separate_group_query_attention_rope();
Surgeon attention_mask_to_sequence_lengths();
Surgeon convert_group_query_attention_kv_cache_to_fp8();
Surgeon block_diagonal_attention_to_packed_mha();
Surgeon fuse_dense_moe_to_qmoe();
Surgeon fuse_block_quantized_moe();

void add_generative(Registry& registry) {
  for (const auto factory : {
           unpack_group_query_attention_qkv,
           separate_group_query_attention_rope,
           attention_mask_to_sequence_lengths,
           convert_group_query_attention_kv_cache_to_fp8,
           block_diagonal_attention_to_packed_mha,
           fuse_dense_moe_to_qmoe,
           fuse_block_quantized_moe,
       })
    registry.add(factory());
}

}  // namespace graft::surgeons
