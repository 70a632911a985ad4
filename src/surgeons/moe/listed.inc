// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(fuse_experts)
GRAFT_SURGEON(fuse_dense_moe_to_qmoe)
GRAFT_SURGEON(fuse_block_quantized_moe)
