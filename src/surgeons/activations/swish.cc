#include "rewrite/raising.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kSwishSince = 24;

// `result` is x * sigmoid(alpha * x).
struct GatedInput {
  const Value* x;
  const Value* result;
  Formula argument;
  Formula product;
};

std::vector<GatedInput> find_gated_inputs(Analysis& analysis, const Node& gate) {
  std::vector<GatedInput> found;
  const Inputs results = arithmetic_results(gate.output());
  for (const Value* x : arithmetic_sources(gate.input(0))) {
    if (results.size() == 1 || before_widening(analysis, x) != x) continue;
    const Formula argument = formula_of(analysis, gate.input(0), {x});
    if (!argument.consists_of({{{x, 1}}})) continue;
    const Monomial gated = {{x, 1}, {gate.output(), 1}};
    for (const Value* result : results) {
      Formula product = formula_of(analysis, result, {x, gate.output()});
      if (product.terms.size() == 1 && product.coefficient(gated) == 1)
        found.push_back({x, result, argument, std::move(product)});
    }
  }
  return found;
}

Outcome fuse_gated(Match& m, Edit& edit, const GatedInput& swish) {
  raising::Region region(swish.x, swish.result);
  region.add(swish.argument);
  region.add(m.root());
  region.add(swish.product);
  GRAFT_TRY(region.prove_replaceable(m));
  // The operators hold alpha in float.
  GRAFT_TRY(m.prove_dtype(swish.result, {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(raising::prove_available(m, "Swish", kSwishSince));

  const auto alpha = static_cast<float>(swish.argument.coefficient({{swish.x, 1}}));
  const OpId op = m.options().get<bool>("runtime_ops") ? ms("QuickGelu") : "Swish";
  return edit.replace(swish.result, edit.op(op, {region.operand(edit)}, {{"alpha", alpha}}));
}

void fuse_around_sigmoid(Rewriter& rewriter, const Node& gate) {
  if (!gate.input(0) || !gate.output()) return;
  const std::vector<GatedInput> forms = find_gated_inputs(rewriter.analysis(), gate);
  raising::apply_largest(rewriter, gate, forms.size(), [&](Match& m, Edit& edit, size_t i) {
    return fuse_gated(m, edit, forms[i]);
  });
}

}  // namespace

Surgeon fuse_swish() {
  return {.name = "FuseSwish",
          .summary = "Fuses x * Sigmoid(alpha * x), which is SiLU or QuickGelu, into one operator.",
          .aliases = {"FuseSiLU", "FuseQuickGelu"},
          .options = {{"runtime_ops", OptionType::boolean, "false",
                       "Use ONNX Runtime's QuickGelu, in any opset, instead of the Swish of opset "
                       "24."}},
          .declines = {"dtype", "opset", "shape-mismatch", "used-elsewhere"},
          .run = Surgeon::visiting({{{"Sigmoid"}, fuse_around_sigmoid}})};
}

}  // namespace graft::surgeons
