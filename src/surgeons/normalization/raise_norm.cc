#include "ir/walk.h"
#include "surgeons/normalization/norm_edits.h"

namespace graft::surgeons {
namespace {

struct NormKind {
  bool centred;
  OpId standard;
  int64_t standard_since;
  OpId runtime;
};

constexpr NormKind kLayerNorm{true, "LayerNormalization", 17, "LayerNormalization"};
constexpr NormKind kRmsNorm{false, "RMSNormalization", 23, "SimplifiedLayerNormalization"};

Outcome fuse(Match& m, Edit& edit, const NormKind& kind, const SpelledNorm& norm,
             const SpelledNorm::Ending& ending) {
  Shape normalized;
  float epsilon = 0;
  GRAFT_TRY(prove_normalized_shape(m, norm, normalized));
  GRAFT_TRY(prove_fusible(m, norm, ending, epsilon));
  GRAFT_TRY(raising::prove_available(m, kind.standard, kind.standard_since));

  const Value* scale = nullptr;
  const Value* bias = nullptr;
  const NormParameters parameters(m, edit, norm.x, normalized, normalized, m.dtype(ending.result));
  GRAFT_TRY(parameters.stage(ending.scale, ending.gain, scale));
  if (ending.bias) GRAFT_TRY(parameters.stage(ending.bias, 1, bias));
  assume_epsilon_is_lost(edit, norm);
  return edit.replace(
      ending.result,
      edit.op(raising::uses_standard(m, kind.standard, kind.standard_since) ? kind.standard
                                                                            : kind.runtime,
              {region_of(norm, ending).operand(edit), scale, bias},
              {{"axis", -std::ssize(normalized)}, {"epsilon", epsilon}}));
}

// For `--explain`, at what only looks like a norm.
Outcome decline_other_form(Match& m, const SpelledNorm& norm) {
  Shape normalized;
  GRAFT_TRY(prove_normalized_shape(m, norm, normalized));
  return m.decline("unproven", "{} is not proved to be divided by the root of the variance in {}",
                   m.describe(norm.x), norm.variance->output());
}

// An exporter's own optimiser may have fused all but the subtraction of the mean.
Rule centred_rms_norm() {
  Pattern p;
  const Var x = p.value("x"), scale = p.value("scale");
  const Var mean = p.op("ReduceMean", {x, rest});
  p.root(kRmsNorm.standard, {p.op("Sub", {x, mean}), scale});
  return {std::move(p), [=](Match& m, Edit& edit) -> Outcome {
            size_t count = 0;
            GRAFT_TRY(prove_trailing_axes(m, m.node(mean), count));
            if (normalize_axis(m.root().int_or("axis", -1), m.shape(x)->size()) !=
                m.shape(x)->size() - count)
              return m.decline("axis", "{} and {} reduce different axes", m.node(mean), m.root());
            GRAFT_TRY(m.prove_self_contained());
            GRAFT_TRY(m.prove_dtype(x, {DType::float32, DType::float16, DType::bfloat16}));
            GRAFT_TRY(m.prove_same_dtype(scale, x));
            return edit.replace(m.root(), edit.node(kLayerNorm.standard, {m[x], m[scale]},
                                                    m.root().attributes, {true}));
          }};
}

Surgeon norm_surgeon(std::string name, std::string summary, const NormKind& kind) {
  const auto fuse_around = [kind](Rewriter& rewriter, const Node& node) {
    const std::optional<SpelledNorm> norm = find_spelled_norm(rewriter.analysis(), node);
    if (!norm || (norm->mean != nullptr) != kind.centred) return;
    if (norm->endings.empty())
      std::ignore =
          rewriter.rewrite(node, [&](Match& m, Edit&) { return decline_other_form(m, *norm); });
    raising::apply_largest(rewriter, node, norm->endings.size(),
                           [&](Match& m, Edit& edit, size_t i) {
                             return fuse(m, edit, kind, *norm, norm->endings[i]);
                           });
  };
  return {.name = std::move(name),
          .summary = std::move(summary),
          .options = {raising::runtime_ops_option(kind.runtime.type, kind.standard_since)},
          .declines = {"axis", "dtype", "epsilon", "keepdims", "opset", "shape-mismatch",
                       "unproven", "used-elsewhere"},
          .rules = kind.centred ? std::vector{centred_rms_norm()} : std::vector<Rule>(),
          .run = Surgeon::visiting({{variance_operators(), fuse_around}})};
}

}  // namespace

Surgeon fuse_layer_normalization() {
  return norm_surgeon("FuseLayerNormalization",
                      "Fuses the arithmetic of a layer norm, with or without a scale and a bias.",
                      kLayerNorm);
}

Surgeon fuse_rms_normalization() {
  return norm_surgeon("FuseRMSNormalization",
                      "Fuses the arithmetic of an RMS norm, with or without a scale.", kRmsNorm);
}

}  // namespace graft::surgeons
