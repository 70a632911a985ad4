#include "surgeons/lowering/norms.h"

#include "analysis/analysis.h"
#include "ops/runtime_ops.h"
#include "surgeons/lowering/sizes.h"

namespace graft {
namespace lowering {
namespace {

using namespace build;

constexpr int64_t kLayerNormSince = 17;
constexpr int64_t kRmsNormSince = 23;

bool is_skip_norm(const Node& node) { return node.op().domain == kMicrosoftDomain; }

Outcome read_skip_norm(Match& m, Edit& edit, Norm& norm) {
  const Node& node = m.root();
  const size_t bias_slot = skip_norm::bias_slot(node);
  GRAFT_TRY(m.prove_attributes_among(node, {"epsilon"}));
  GRAFT_TRY(
      prove_inputs(m, {skip_norm::kInput, skip_norm::kSkip, skip_norm::kGamma}, bias_slot + 1));
  GRAFT_TRY(
      read_float_type(m, {skip_norm::kInput, skip_norm::kSkip, skip_norm::kGamma}, norm.dtype));
  norm.x = edit.op("Add", {node.input(skip_norm::kInput), node.input(skip_norm::kSkip)});
  if (const Value* bias = node.input(bias_slot)) norm.x = edit.op("Add", {norm.x, bias});
  norm.gamma = node.input(skip_norm::kGamma);
  norm.subtracts_mean = node.is(skip_norm::kLayerNorm);
  norm.beta = norm.subtracts_mean ? node.input(skip_norm::kGamma + 1) : nullptr;
  norm.result_dtype = norm.dtype;
  norm.axis = -1;
  norm.epsilon = node.float_or("epsilon", skip_norm::kDefaultEpsilon);
  return Outcome::ok();
}

}  // namespace

Inputs spell_out_norm(Edit& edit, const Norm& norm) {
  const DType wide = norm.dtype == DType::float64 ? norm.dtype : DType::float32;
  Ints axes;
  for (int64_t axis = norm.axis; axis < 0; ++axis) axes.push_back(axis);
  const Value* x = cast(edit, norm.x, wide);
  const Value* mean = norm.subtracts_mean ? reduce(edit, "ReduceMean", x, axes, true) : nullptr;
  if (mean) x = edit.op("Sub", {x, mean});
  const Value* variance =
      reduce(edit, "ReduceMean", edit.op("Pow", {x, edit.scalar(wide, 2)}), axes, true);
  const Value* deviation =
      edit.op("Sqrt", {edit.op("Add", {variance, edit.scalar(wide, norm.epsilon)})});
  const Value* y =
      edit.op("Mul", {cast(edit, edit.op("Div", {x, deviation}), norm.result_dtype), norm.gamma});
  return {norm.beta ? edit.op("Add", {y, norm.beta}) : y, mean, edit.op("Reciprocal", {deviation})};
}

const Value* norm_as_one_operator(Edit& edit, const Norm& norm) {
  if (edit.opset() < (norm.subtracts_mean ? kLayerNormSince : kRmsNormSince) ||
      norm.dtype != norm.result_dtype || norm.dtype == DType::float64)
    return nullptr;
  return edit.op(norm.subtracts_mean ? "LayerNormalization" : "RMSNormalization",
                 {norm.x, norm.gamma, norm.beta}, {{"axis", norm.axis}, {"epsilon", norm.epsilon}});
}

Outcome read_norm(Match& m, Edit& edit, Norm& norm) {
  const Node& node = m.root();
  if (is_skip_norm(node)) return read_skip_norm(m, edit, norm);
  norm.subtracts_mean = node.is("LayerNormalization");
  GRAFT_TRY(m.prove_attributes_among(node, {"axis", "epsilon", "stash_type"}));
  GRAFT_TRY(prove_inputs(m, {0, 1}, norm.subtracts_mean ? 3 : 2));
  GRAFT_TRY(read_float_type(m, {0, 1}, norm.dtype));
  GRAFT_TRY(read_float_type(m, {1, 0}, norm.result_dtype));
  norm.x = node.input(0);
  norm.epsilon = node.float_or("epsilon", 1e-5F);
  norm.axis = node.int_or("axis", -1);
  if (const Shape* shape = m.shape(norm.x)) {
    const std::optional<size_t> axis = normalize_axis(norm.axis, shape->size());
    if (!axis) return m.decline("malformed", "{} has no axis {}", m.describe(norm.x), norm.axis);
    norm.axis = static_cast<int64_t>(*axis) - std::ssize(*shape);
  } else if (norm.axis != -1) {
    return m.decline("unproven", "{} normalizes from axis {} on, but {}", node, norm.axis,
                     m.analysis().explain_unknown(norm.x));
  }
  norm.gamma = node.input(1);
  norm.beta = node.input(2);
  return Outcome::ok();
}

const Value* normalized(Edit& edit, const Norm& norm) {
  const Value* result = norm_as_one_operator(edit, norm);
  return result ? result : spell_out_norm(edit, norm).front();
}

Rewrite runtime_norm(Vocabulary vocabulary) {
  return [=](Match& m, Edit& edit) -> Outcome {
    const Node& node = m.root();
    Norm norm{};
    GRAFT_TRY(read_norm(m, edit, norm));
    const bool gives_statistics = node.output_is_used(1) || node.output_is_used(2);
    Inputs results = {vocabulary == Vocabulary::whole_opset && !gives_statistics
                          ? norm_as_one_operator(edit, norm)
                          : nullptr};
    if (!results[0]) results = spell_out_norm(edit, norm);
    results.resize(3);

    const auto stash = static_cast<DType>(node.int_or("stash_type", 1));
    for (size_t slot = 1; slot < results.size(); ++slot)
      if (results[slot]) results[slot] = cast(edit, results[slot], stash);
    if (is_skip_norm(node)) {
      if (!norm.subtracts_mean && node.output_is_used(1))
        return m.decline("extra-output", "{} has no mean to give", node);
      results.push_back(norm.x);
    } else if (!norm.subtracts_mean) {
      results.erase(results.begin() + 1);
    }
    return replace_outputs(m, edit, results);
  };
}

}  // namespace lowering

namespace surgeons {

Surgeon simplified_layer_norm_to_rms_norm() {
  using namespace lowering;
  const Rewrite rewrite = runtime_norm(Vocabulary::primitives);
  return {.name = "SimplifiedLayerNormToRMSNorm",
          .summary = "Spells out ONNX Runtime's plain and skip RMS norms in elementwise operators.",
          .declines = {"malformed", "unproven"},
          .run = lowering_each(
              {{"SimplifiedLayerNormalization", rewrite}, {skip_norm::kRmsNorm, rewrite}})};
}

}  // namespace surgeons
}  // namespace graft
