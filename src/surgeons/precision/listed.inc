// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(convert_precision)
