#pragma once

#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/norms.h"
#include "surgeons/lowering/rotation_builder.h"

// The rewrites of `LowerForProvider`. Each is tried at a node that the provider refuses, and asks
// the table of kernels about what it has staged.
namespace graft::lowering {

/// The one that the option names, or else the profile's. `site` is a `Match` or a `Rewriter`.
template <class Site>
const std::string& provider_of(const Site& site) {
  const auto* named = site.options().template find<std::string>("provider");
  return named ? *named : site.provider();
}

/// Whether the provider runs the node, staged or not, that makes `result`.
bool provider_makes(Match& m, const Value* result);
/// Declines as "no-kernel".
Outcome no_other_way(Match& m);
/// Replaces the root's one output, or declines so.
Outcome replace_if_provider_makes(Match& m, Edit& edit, const Value* result);

/// By whichever operator the provider has, ONNX's or the runtime's, or else in primitives.
const Value* normalized_for_provider(Match& m, Edit& edit, const Norm& norm);
const Value* rotated_for_provider(Match& m, Edit& edit, const Value* x, int64_t heads,
                                  const Rotation& rotation);

// In fitting_fused.cc: operators that stand for several.
Outcome fit_norm(Match& m, Edit& edit);
Outcome fit_gelu(Match& m, Edit& edit);
Outcome fit_rotation(Match& m, Edit& edit);
Outcome fit_matmul_nbits(Match& m, Edit& edit);

// In fitting_attention.cc.
Outcome fit_attention(Match& m, Edit& edit);
Outcome fit_group_query_attention(Match& m, Edit& edit);

// Beside the lowerings of these operators.
Outcome fit_experts(Match& m, Edit& edit);
Outcome fit_linear_attention(Match& m, Edit& edit);

// In fitting_indexing.cc.
Outcome fit_gather(Match& m, Edit& edit);
Outcome fit_gather_nd(Match& m, Edit& edit);
Outcome fit_concat(Match& m, Edit& edit);
Outcome fit_pad(Match& m, Edit& edit);
Outcome fit_trilu(Match& m, Edit& edit);

// In fitting_arithmetic.cc.
Outcome fit_cast(Match& m, Edit& edit);
Outcome fit_neg(Match& m, Edit& edit);
Outcome fit_mod(Match& m, Edit& edit);
Outcome fit_reduction(Match& m, Edit& edit);
/// For an operator that only moves or compares elements: the same on int32.
Outcome fit_by_way_of_int32(Match& m, Edit& edit);

}  // namespace graft::lowering
