// The factories of this family's surgeons, in the order in which they are listed.
GRAFT_SURGEON(replace_erf_with_tanh)
GRAFT_SURGEON(reciprocal_mul_to_div)
GRAFT_SURGEON(pow_reduce_sum_pow_div_to_lp_norm)
GRAFT_SURGEON(matmul_add_to_gemm)
GRAFT_SURGEON(gemm_to_matmul_add)
