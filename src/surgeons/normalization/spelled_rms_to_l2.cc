#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon fuse_rms_normalization();
Surgeon simplified_layer_norm_to_l2_norm();

// One surgeon knows every spelling of the norm, and the other what dropping epsilon costs.
Surgeon rms_norm_to_l2_norm() {
  const Surgeon raise = fuse_rms_normalization(), lower = simplified_layer_norm_to_l2_norm();
  std::vector<OptionSpec> options = raise.options;
  // The fused norm lasts only until the second step, so any opset can have one.
  for (OptionSpec& option : options)
    if (option.name == "runtime_ops") option.default_value = "true";
  return {.name = "RMSNormToL2Norm",
          .summary =
              "Turns an RMS norm, spelled out or fused, into LpNormalization and a Mul, "
              "which drops epsilon unless only exact rewrites are permitted.",
          .options = std::move(options),
          .declines = {"axis", "epsilon", "keepdims", "malformed", "shape-mismatch", "unproven",
                       "used-elsewhere"},
          .run = [first = raise.run, second = lower.run](Rewriter& rewriter) {
            first(rewriter);
            second(rewriter);
          }};
}

}  // namespace graft::surgeons
