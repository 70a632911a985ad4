#include "analysis/analysis.h"
#include "surgeons/cleanup/common.h"

namespace graft::surgeons {
namespace {

// Runtimes have no Gemm for integers.
bool multiplies_matrices(Analysis& analysis, const Node& node) {
  const auto is_matrix = [&](const Value* value) {
    const Shape* shape = analysis.shape(value);
    return shape && shape->size() == 2 && is_float(analysis.dtype(value));
  };
  if (node.is("Gemm")) return !node.input(2);
  return node.is("MatMul") && is_matrix(node.input(0)) && is_matrix(node.input(1));
}

void take_bias(Rewriter& rewriter, const Node& product) {
  const Node* sum = cleanup::only_reader(product.output());
  if (!sum || !sum->is("Add") || !sum->input(1) || !cleanup::is_ordinary(product) ||
      !multiplies_matrices(rewriter.analysis(), product) || cleanup::reads_dequantized(product) ||
      cleanup::reads_dequantized(*sum))
    return;
  const Value* bias = sum->input(sum->input(0) == product.output() ? 1 : 0);
  std::ignore = rewriter.rewrite(*sum, [&](Match& m, Edit& edit) {
    // Add broadcasts either operand, and Gemm only its bias.
    GRAFT_TRY(m.prove_broadcasts_into(bias, product.output()));
    Attributes attributes = product.attributes;
    std::erase_if(attributes, [](const Attribute& attribute) { return attribute.name == "beta"; });
    return edit.replace(sum->output(),
                        edit.op("Gemm", {product.input(0), product.input(1), bias}, attributes));
  });
}

void take_transposes(Rewriter& rewriter, const Node& gemm) {
  if (!cleanup::is_ordinary(gemm) || !gemm.output_is_used(0)) return;
  Inputs inputs = gemm.inputs();
  Attributes changes;
  for (const size_t slot : {0, 1}) {
    const Node* turned = cleanup::ordinary_producer(gemm.input(slot), "Transpose");
    if (!turned || cleanup::reads_dequantized(*turned) ||
        rewriter.analysis().of(*turned).permutation() != Ints{1, 0})
      continue;
    const std::string flag = slot == 0 ? "transA" : "transB";
    inputs[slot] = turned->input(0);
    changes.push_back({flag, int64_t{gemm.int_or(flag, 0) == 0}});
  }
  if (changes.empty()) return;
  cleanup::replace(rewriter, gemm.output(),
                   [&](Edit& edit) { return edit.copy_of(gemm, inputs, changes).output(); });
}

}  // namespace

Surgeon fuse_gemm() {
  return {.name = "FuseGemm",
          .summary =
              "Makes one Gemm of a product of two matrices, any bias that Gemm accepts, and the "
              "Transposes of its operands.",
          .declines = {"shape-mismatch", "unproven"},
          .run = Surgeon::visiting({{{"Gemm", "MatMul"}, take_bias}, {{"Gemm"}, take_transposes}})};
}

}  // namespace graft::surgeons
