#include <algorithm>

#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"

namespace graft::surgeons {
namespace {

// The kernel takes the result's shape from `data`, and lets `skip` differ only by having no
// batch. On the CPU it does not even check that, so it has to be proved here.
Outcome prove_kernel_shapes(Match& m, OpId fused_op, Var data, Var skip) {
  GRAFT_TRY(m.prove_shape(data, "[..., S, H]"));
  GRAFT_TRY(m.prove_shape(skip, "[..., S, H]"));
  const Shape& whole = *m.shape(data);
  const Shape& part = *m.shape(skip);
  if (whole.size() > 3 || part.size() > whole.size())
    return m.decline("shape-mismatch", "the kernel adds ranks 2 and 3, not {} and {}",
                     m.describe(data), m.describe(skip));
  if (equal(whole, part) == Truth::yes) return Outcome::ok();
  if (part.size() == 3 && part[0] != 1) {
    m.bind("B", whole[0]);
    return m.prove_shape(skip, "[B, _, _]");
  }
  if (provider_takes(m.provider(), fused_op, {"broadcast_skip"})) return Outcome::ok();
  return m.decline("broadcast-skip", "the {} kernel cannot broadcast {} over {}", m.provider(),
                   m.describe(skip), m.describe(data));
}

Rule skip_norm_rule(OpId norm_op, OpId fused_op) {
  Pattern p;
  const Var data = p.value("data"), skip = p.value("skip"), gamma = p.value("gamma"),
            beta = p.value("beta");
  const Var sum = p.op("Add", {data, skip});
  const Var norm = p.root(norm_op, {sum, gamma, maybe(beta)});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.node(norm);
    GRAFT_TRY(m.prove_attributes_among(old, {"axis", "epsilon", "stash_type"}));
    GRAFT_TRY(m.prove_outputs_unused(old, 1));
    if (const int64_t stash = old.int_or("stash_type", 1); stash != 1)
      return m.decline("stash-type", "{} computes in {}, and the kernel in float", old,
                       static_cast<DType>(stash));
    const float epsilon = old.float_or("epsilon", 1e-5F);
    if (!(epsilon >= 0))
      return m.decline("epsilon", "the kernel refuses an epsilon of {}", epsilon);
    GRAFT_TRY(m.prove_dtype(data, {DType::float32, DType::float16, DType::bfloat16}));
    GRAFT_TRY(m.prove_last_axis(old.int_or("axis", -1), sum));
    GRAFT_TRY(prove_kernel_shapes(m, fused_op, data, skip));
    // The standard operators broadcast these, and the kernel does not.
    for (const Value* parameter : {m[gamma], m[beta]}) {
      if (!parameter) continue;
      GRAFT_TRY(m.prove_same_dtype(parameter, data));
      GRAFT_TRY(m.prove_shape(parameter, "[H]"));
    }

    // The defaults for epsilon differ, so it is always written.
    const bool sum_is_needed = m[sum]->uses().size() > 1;
    const Node& fused = edit.node(fused_op, {m[data], m[skip], m[gamma], m[beta]},
                                  {{"epsilon", epsilon}}, {true, false, false, sum_is_needed});
    if (sum_is_needed) GRAFT_TRY(edit.replace(m[sum], fused.output(skip_norm::kSumOutput)));
    return edit.replace(old, fused);
  };
  return {std::move(p), rewrite};
}

std::vector<std::string> skip_norm_declines() {
  return {"axis",           "dtype",          "extra-output",
          "shape-mismatch", "stash-type",     "unknown-attribute",
          "unproven",       "broadcast-skip", "epsilon"};
}

}  // namespace

Surgeon fuse_skip_layer_normalization() {
  return {
      .name = "FuseSkipLayerNormalization",
      .summary =
          "Fuses a residual Add and the LayerNormalization after it into SkipLayerNormalization.",
      .declines = skip_norm_declines(),
      .rules = {skip_norm_rule("LayerNormalization", skip_norm::kLayerNorm)}};
}

Surgeon fuse_skip_rms_normalization() {
  return {
      .name = "FuseSkipRMSNormalization",
      .summary =
          "Fuses a residual Add and the RMS norm after it into SkipSimplifiedLayerNormalization.",
      .declines = skip_norm_declines(),
      .rules = {skip_norm_rule("RMSNormalization", skip_norm::kRmsNorm),
                skip_norm_rule("SimplifiedLayerNormalization", skip_norm::kRmsNorm)}};
}

}  // namespace graft::surgeons
