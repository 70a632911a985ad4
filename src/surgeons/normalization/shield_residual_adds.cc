#include <algorithm>

#include "graft/questions.h"
#include "graft/surgeon.h"
#include "graft/walk.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

// The runtime fuses only a sum of two tensors of rank 3 that nothing else reads.
void shield(Rewriter& rewriter, const Node& norm) {
  const Node* sum = produced_by(norm.input(0), "Add");
  const auto has_three_axes = [&](const Value* value) {
    const std::optional<Shape>& shape = type_of(rewriter.analysis(), value).shape;
    return shape && shape->size() == 3;
  };
  if (!sum || sole_reader(sum->output()) != &norm ||
      !std::ranges::all_of(sum->inputs(), has_three_axes))
    return;
  std::ignore = rewriter.rewrite(norm, [&](Match&, Edit& edit) {
    Inputs inputs = norm.inputs();
    inputs[0] = build::reshape(edit, inputs[0], {0, 0, 0});
    return edit.replace(norm, edit.copy_of(norm, inputs));
  });
}

}  // namespace

// On the CPU, SkipLayerNormalization takes five times as long as the two operators. A Reshape
// copies nothing, and unlike an Identity it is still there when the runtime looks for the pair.
Surgeon shield_residual_adds() {
  return {.name = "ShieldResidualAdds",
          .summary =
              "Puts an idle Reshape between a residual Add and its LayerNormalization, so that "
              "ONNX Runtime does not fuse them into a kernel that is slower on the CPU.",
          .run = Surgeon::visiting({{{"LayerNormalization"}, shield}})};
}

}  // namespace graft::surgeons
