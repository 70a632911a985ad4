#include <algorithm>

#include "rewrite/engine.h"

namespace graft::surgeons {

#define GRAFT_SURGEON(factory) Surgeon factory();
#include "surgeons/cleanup/listed.inc"
#undef GRAFT_SURGEON

/// `SimplifyShapes` reads sizes from the inputs even where that takes more nodes. This does not.
Surgeon simplify_shapes_without_growth();

namespace {

// Weights are merged last, as one that is shared cannot be folded into.
std::vector<Surgeon> parts_of_simplify() {
  return {remove_dead_code(),
          resolve_control_flow(),
          sequence_to_split(),
          resolve_sequences(),
          remove_no_ops(),
          remove_zero_states(),
          fold_constants(),
          simplify_shapes_without_growth(),
          merge_slices_and_concats(),
          merge_squeezes(),
          eliminate_common_subexpressions(),
          cancel_transposes(),
          fold_pads(),
          fold_into_convolutions(),
          fold_into_matrices(),
          fuse_gemm(),
          deduplicate_initializers(),
          share_nested_constants()};
}

void warn_of_defaults(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  const auto count = std::ranges::count_if(model.graph().inputs(), &Value::initializer);
  if (count > 0 && model.ir_version >= 4)
    rewriter.warn(
        text("nothing is folded from an initializer that is also an input, and the "
             "model has {}; if no caller feeds them, use --surgeons "
             "RemoveInitializerFromInputs,Simplify",
             count));
}

}  // namespace

Surgeon simplify() {
  std::vector<Surgeon> parts = parts_of_simplify();
  Surgeon whole = {.name = "Simplify",
                   .summary =
                       "Repeats the exact rewrites that make a graph smaller, with standard "
                       "operators only, until none is left."};
  for (const Surgeon& part : parts) {
    whole.options.insert(whole.options.end(), part.options.begin(), part.options.end());
    for (const std::string& code : part.declines)
      if (std::ranges::count(whole.declines, code) == 0) whole.declines.push_back(code);
  }
  std::ranges::sort(whole.declines);
  whole.run = [settle = to_fixed_point(std::move(parts))](Rewriter& rewriter) {
    settle(rewriter);
    warn_of_defaults(rewriter);
  };
  return whole;
}

}  // namespace graft::surgeons
