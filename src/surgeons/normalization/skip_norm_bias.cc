#include "graft/surgeon.h"
#include "ops/runtime_ops.h"

namespace graft::surgeons {
namespace {

// The operator normalizes input + skip + bias, so a bias that is added to either summand can move
// into its last input. Every output keeps its meaning.
Rule bias_rule(OpId norm_op) {
  Pattern p;
  const Var x = p.value("x"), bias = p.constant("bias"), other = p.value("other");
  const Var biased = p.op("Add", {x, bias});
  const Var norm = p.root(norm_op, {either_order(biased, other), rest});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.node(norm);
    const size_t bias_slot = skip_norm::bias_slot(old);
    if (old.input(bias_slot))
      return m.decline("has-bias", "it already adds {}", old.input(bias_slot));
    GRAFT_TRY(m.prove_single_use(biased));

    // Add broadcasts either operand and the kernel broadcasts neither,
    // so both must be proved to end in the same H.
    GRAFT_TRY(m.prove_shape(x, "[..., H]"));
    GRAFT_TRY(m.prove_shape(bias, "[H]"));

    // x takes the slot that the Add held: skip may be smaller than input, never the reverse.
    Inputs inputs = old.inputs();
    inputs.resize(bias_slot + 1);
    inputs[m.slot_of(biased, norm)] = m[x];
    inputs[bias_slot] = m[bias];
    const Attribute epsilon{"epsilon", old.float_or("epsilon", skip_norm::kDefaultEpsilon)};
    return edit.replace(old, edit.copy_of(old, inputs, {epsilon}));
  };
  return {std::move(p), rewrite};
}

}  // namespace

Surgeon fuse_bias_skip_layer_normalization() {
  return {.name = "FuseBiasSkipLayerNormalization",
          .summary = "Moves a constant bias Add into the skip norm that reads it.",
          .aliases = {"BiasSkipLayerNormFusion"},
          .declines = {"has-bias", "shape-mismatch", "unproven", "used-elsewhere"},
          .rules = {bias_rule(skip_norm::kLayerNorm), bias_rule(skip_norm::kRmsNorm)}};
}

}  // namespace graft::surgeons
