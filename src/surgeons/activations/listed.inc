// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(fuse_gelu)
GRAFT_SURGEON(fuse_bias_gelu)
GRAFT_SURGEON(fuse_swish)
