#include "surgeons/lowering/lowering.h"

namespace graft::surgeons {
namespace {

bool is_unmarked(Rewriter&, const Node& node) {
  return node.int_or("weights_prepacked", -1) == -1 && node.string_or("quant_type", "int") == "int";
}

Outcome mark_as_plain(Match& m, Edit& edit) {
  const Node& node = m.root();
  Attributes changes = {{"weights_prepacked", int64_t{0}}};
  // The CPU's kernel normalises whatever it is told, and CUDA's obeys.
  if (!node.input(qmoe::kRouterWeights))
    changes.push_back({"normalize_routing_weights", int64_t{1}});
  edit.note_limit("newer-runtime", "the cuda layout of QMoE does not load in ONNX Runtime 1.26");
  return edit.replace(node, edit.copy_of(node, node.inputs(), changes));
}

}  // namespace

Surgeon mark_experts_as_plain() {
  return {.name = "MarkExpertsAsPlain",
          .summary =
              "Says of each QMoE that was made for the CPU that its weights are plain rows, which "
              "CUDA would otherwise take for prepacked ones.",
          .run = lowering::lowering_each({{qmoe::kOp, mark_as_plain, is_unmarked}})};
}

}  // namespace graft::surgeons
