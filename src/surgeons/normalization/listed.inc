// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(fuse_layer_normalization)
GRAFT_SURGEON(fuse_rms_normalization)
GRAFT_SURGEON(fuse_skip_layer_normalization)
GRAFT_SURGEON(fuse_skip_rms_normalization)
GRAFT_SURGEON(fuse_bias_skip_layer_normalization)
GRAFT_SURGEON(rms_norm_to_l2_norm)
