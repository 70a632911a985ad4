#pragma once

#include "ops/call.h"

// The functions that the table of operators points to.
namespace graft::evaluators {

// evaluate_elementwise.cc
Tensor each_element(const Call& call);
Tensor clip(const Call& call);
Tensor cast_now(const Call& call);
Tensor bit_cast(const Call& call);
Tensor cast_recipe(const Call& call);
Tensor add_recipe(const Call& call);
Tensor sub_recipe(const Call& call);
Tensor mul_recipe(const Call& call);
Tensor div_recipe(const Call& call);
Tensor square_recipe(const Call& call);
Tensor sqrt_recipe(const Call& call);
Tensor reciprocal_recipe(const Call& call);

// evaluate_streamed.cc
Tensor streamed_sum(const Call& call);

// evaluate_along_axes.cc
Tensor reduce_sum(const Call& call);
Tensor reduce_mean(const Call& call);
Tensor reduce_prod(const Call& call);
Tensor reduce_min(const Call& call);
Tensor reduce_max(const Call& call);
Tensor reduce_l1(const Call& call);
Tensor reduce_l2(const Call& call);
Tensor reduce_sum_square(const Call& call);
Tensor reduce_log_sum(const Call& call);
Tensor reduce_log_sum_exp(const Call& call);
Tensor arg_extreme(const Call& call);
Tensor top_k(const Call& call);
Tensor cumulate(const Call& call);
Tensor softmax(const Call& call);
Tensor hardmax(const Call& call);
Tensor lp_normalization(const Call& call);
Tensor layer_normalization(const Call& call);

// evaluate_products.cc
Tensor mat_mul(const Call& call);
Tensor gemm(const Call& call);
Tensor einsum(const Call& call);

// evaluate_resize.cc
Tensor resize(const Call& call);

// evaluate_movement.cc
Tensor reshape_recipe(const Call& call);
Tensor transpose_recipe(const Call& call);
Tensor concat_recipe(const Call& call);
Tensor split_recipe(const Call& call);
Tensor slice_recipe(const Call& call);
Tensor strided_slice(const Call& call);
Tensor expand(const Call& call);
Tensor tile(const Call& call);
Tensor depth_to_space(const Call& call);
Tensor space_to_depth(const Call& call);
Tensor pad(const Call& call);
Tensor trilu(const Call& call);

// evaluate_indexing.cc
Tensor gather(const Call& call);
Tensor gather_elements(const Call& call);
Tensor gather_nd(const Call& call);
Tensor compress(const Call& call);
Tensor scatter_elements(const Call& call);
Tensor scatter_nd(const Call& call);
Tensor one_hot(const Call& call);
Tensor non_zero(const Call& call);

// evaluate_generators.cc
Tensor constant_of_shape(const Call& call);
Tensor eye_like(const Call& call);
Tensor range(const Call& call);

}  // namespace graft::evaluators
