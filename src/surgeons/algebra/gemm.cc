#include "analysis/analysis.h"
#include "graft/questions.h"
#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "rewrite/build.h"

namespace graft::surgeons {

Surgeon matmul_add_to_gemm() {
  Pattern p;
  const Var x = p.value("x"), weight = p.value("weight"), bias = p.value("bias");
  const Var product = p.op("MatMul", {x, weight});
  p.root("Add", {product, bias});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    GRAFT_TRY(m.prove_single_use(product));
    GRAFT_TRY(
        m.prove_dtype(weight, {DType::float32, DType::float16, DType::bfloat16, DType::float64}));
    GRAFT_TRY(m.prove_shape(weight, "[_, _]"));
    GRAFT_TRY(m.prove_shape(bias, "[_]"));
    GRAFT_TRY(m.prove_shape(x, "[..., _]"));
    GRAFT_TRY(m.prove_broadcasts_into(bias, product));
    const Value* sum = m.root().output();
    if (m.shape(x)->size() == 2)
      return edit.replace(sum, edit.op("Gemm", {m[x], m[weight], m[bias]}));

    const std::optional<Ints> sizes = to_ints(*m.shape(x));
    const std::optional<Ints> result = m.shape(product) ? to_ints(*m.shape(product)) : std::nullopt;
    if (!sizes || !result || graft::product(*m.shape(x)) == 0 || result->back() == 0)
      return m.decline("dynamic-shape", "Gemm takes matrices, and {} has no fixed shape to restore",
                       m.describe(x));
    const Ints rows = {*graft::product(*m.shape(x), 0, sizes->size() - 1).value(), sizes->back()};
    const Value* y = edit.op("Gemm", {build::reshape(edit, m[x], rows), m[weight], m[bias]});
    // A Relu stays next to the Gemm, where a runtime can fuse them.
    if (const Node* relu = sole_reader(sum); relu && relu->is("Relu")) {
      y = edit.op("Relu", {y});
      sum = relu->output();
    }
    return edit.replace(sum, build::reshape(edit, y, *result));
  };

  return {.name = "MatMulAddToGemm",
          .summary = "Fuses a MatMul by a matrix and the Add of its bias into Gemm.",
          .declines = {"dynamic-shape", "shape-mismatch", "unproven", "used-elsewhere"},
          .rules = {{std::move(p), rewrite}}};
}

Surgeon gemm_to_matmul_add() {
  Pattern p;
  const Var x = p.value("x"), weight = p.value("weight"), bias = p.value("bias");
  p.root("Gemm", {x, weight, maybe(bias)});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    GRAFT_TRY(m.prove_attributes_among(old, {"alpha", "beta", "transA", "transB"}));
    if (old.float_or("alpha", 1) != 1 || (m[bias] && old.float_or("beta", 1) != 1) ||
        old.int_or("transA", 0) != 0)
      return m.decline("not-plain", "it scales a term or transposes its first operand");
    const Value* columns = m[weight];
    if (old.int_or("transB", 0) != 0) {
      // A weight that others read is not stored a second time.
      const Tensor* stored = columns->uses().size() == 1 ? m.constant(weight) : nullptr;
      columns = stored && stored->shape().size() == 2
                    ? edit.constant(stored->transposed({1, 0}), columns->name + "_transposed")
                    : build::transpose(edit, columns, {1, 0});
    }
    const Value* product = edit.op("MatMul", {m[x], columns});
    return edit.replace(old.output(), m[bias] ? edit.op("Add", {product, m[bias]}) : product);
  };

  return {.name = "GemmToMatMulAdd",
          .summary = "Splits a Gemm into MatMul and Add.",
          .declines = {"not-plain"},
          .rules = {{std::move(p), rewrite}}};
}

}  // namespace graft::surgeons
