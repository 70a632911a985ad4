#include "pipeline/profiles_retargeting.h"

#include "graft/text.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

bool is_prepacked(const Node& node, bool was_for_cuda) {
  if (node.is(ms("MatMulNBits"))) return node.int_or("weight_prepacked", 0) > 0;
  const int64_t mark = node.int_or("weights_prepacked", -1);
  return node.is(qmoe::kOp) && (mark > 0 || (mark < 0 && was_for_cuda));
}

}  // namespace

std::optional<StepGroup> steps_for_layout(const Model& model, bool was_for_cuda,
                                          const Target& target, const ApplyOptions& options) {
  if (target.provider == "cuda") {
    if (was_for_cuda || !count_operators(model).contains(to_string(qmoe::kOp))) return std::nullopt;
    const Surgeon& surgeon = registry_of(options).find("MarkExpertsAsPlain");
    return StepGroup{{{.surgeon = &surgeon,
                       .options = Options(surgeon.name, surgeon.options, {}),
                       .origin = Step::Origin::stage,
                       .stage = "retargeting"}}};
  }
  for (const Graph* graph : all_graphs(model))
    for (const Node* node : graph->nodes())
      if (is_prepacked(*node, was_for_cuda))
        throw Error(text("the weights of {} are prepacked for CUDA, and {} would misread them",
                         *node, target.provider),
                    "start from a package that was made for the CPU, or without prepacking");
  return std::nullopt;
}

}  // namespace graft
