// Rewrites of a few arithmetic nodes into others.
#include "analysis/analysis.h"
#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon replace_erf_with_tanh() {
  Pattern p;
  const Var x = p.value("x");
  p.root("Erf", {x});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    GRAFT_TRY(m.prove_dtype(x, {DType::float32, DType::float16, DType::bfloat16, DType::float64}));
    edit.approximate("erf-as-tanh", "tanh(605 x / 503) is up to 0.02 away from erf(x)");
    const Value* scaled = edit.op("Mul", {m[x], edit.scalar(m.dtype(x), 605.0 / 503)});
    return edit.replace(m.root().output(), edit.op("Tanh", {scaled}));
  };

  return {.name = "ReplaceErfWithTanh",
          .summary = "Approximates Erf by a Tanh.",
          .declines = {"unproven"},
          .rules = {{std::move(p), rewrite}}};
}

Surgeon reciprocal_mul_to_div() {
  Pattern p;
  const Var a = p.value("a"), x = p.value("x");
  p.root("Mul", {a, p.op("Reciprocal", {x})});

  auto rewrite = [=](Match& m, Edit& edit) {
    return edit.replace(m.root().output(), edit.op("Div", {m[a], m[x]}));
  };

  return {.name = "ReciprocalMulToDiv",
          .summary = "Turns a product with a Reciprocal into a Div.",
          .rules = {{std::move(p), rewrite}}};
}

Surgeon pow_reduce_sum_pow_div_to_lp_norm() {
  Pattern p;
  const Var x = p.value("x"), two = p.constant("exponent"), half = p.constant("root");
  const Var squares = p.any_of({p.op("Pow", {x, two}), p.op("Mul", {x, x})});
  const Var sum = p.op("ReduceSum", {squares, rest});
  p.root("Div", {x, p.any_of({p.op("Pow", {sum, half}), p.op("Sqrt", {sum})})});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    GRAFT_TRY(m.prove_dtype(x, {DType::float32, DType::float16, DType::float64}));
    if (m[two]) GRAFT_TRY(m.prove_number(two, 2, x));
    if (m[half]) GRAFT_TRY(m.prove_number(half, 0.5, x));
    const NodeFacts reduction = m.analysis().of(m.node(sum));
    const std::optional<Ints> axes = reduction.ints(1, "axes");
    if (!axes || axes->size() != 1 || m.node(sum).int_or("keepdims", 1) != 1)
      return m.decline("axis", "{} must reduce one known axis and keep it", m.node(sum));
    GRAFT_TRY(m.prove_self_contained());
    return edit.replace(m.root().output(), edit.op("LpNormalization", {m[x]},
                                                   {{"axis", axes->front()}, {"p", int64_t{2}}}));
  };

  return {.name = "PowReduceSumPowDiv2LpNorm",
          .summary = "Fuses a division by the Euclidean length along an axis into LpNormalization.",
          .declines = {"axis", "shape-mismatch", "unproven", "used-elsewhere", "wrong-constant"},
          .rules = {{std::move(p), rewrite}}};
}

}  // namespace graft::surgeons
