#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon fuse_bias_gelu() {
  Pattern p;
  const Var x = p.value("x"), bias = p.value("bias");
  const Var sum = p.op("Add", {x, bias});
  p.root(p.any_of({p.op("Gelu", {sum}), p.op(ms("Gelu"), {sum})}));

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& gelu = m.root();
    GRAFT_TRY(m.prove_attributes_among(gelu, {"approximate"}));
    if (gelu.string_or("approximate", "none") != "none")
      return m.decline("tanh-form", "{} approximates with tanh, and BiasGelu uses erf", gelu);
    GRAFT_TRY(m.prove_single_use(sum));

    // Add broadcasts either operand, and the kernel takes its result's shape from x.
    GRAFT_TRY(m.prove_shape(bias, "[H]"));
    GRAFT_TRY(m.prove_shape(x, "[..., H]"));
    if (!(m.dim("H").value() > 0))
      return m.decline("unproven", "the kernel divides by the length of {}, which may be 0",
                       m.describe(bias));
    GRAFT_TRY(m.prove_dtype(x, {DType::float32, DType::float16, DType::bfloat16}));
    return edit.replace(gelu.output(), edit.op(ms("BiasGelu"), {m[x], m[bias]}));
  };

  return {.name = "FuseBiasGelu",
          .summary = "Fuses a bias Add and the erf Gelu after it into BiasGelu.",
          .declines = {"dtype", "shape-mismatch", "tanh-form", "unproven", "used-elsewhere"},
          .rules = {{std::move(p), rewrite}}};
}

}  // namespace graft::surgeons
