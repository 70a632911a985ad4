// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(remove_gidx_from_matmul_nbits)
GRAFT_SURGEON(reblock_matmul_nbits)
GRAFT_SURGEON(tie_word_embeddings)
GRAFT_SURGEON(quantize_embedding_int8)
GRAFT_SURGEON(share_embedding_lm_head)
GRAFT_SURGEON(remove_qdq)
GRAFT_SURGEON(qdq_to_clip)
GRAFT_SURGEON(remove_deq_lin)
