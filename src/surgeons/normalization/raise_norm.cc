#include <algorithm>
#include <cmath>

#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/raising.h"
#include "surgeons/normalization/spelled_norm.h"
#include "tensor/numbers.h"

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

// The most elements of a scale or bias that are made or converted in memory.
constexpr int64_t kLargestParameter = 1 << 20;

// The operators normalize the last `count` axes together.
Outcome prove_trailing_axes(Match& m, const Node& reduction, size_t& count) {
  const NodeFacts view = m.analysis().of(reduction);
  const auto axes = has_attribute_references(reduction) ? std::nullopt : view.reduced_axes();
  if (!axes)
    return m.decline("unproven", "which axes of {} are reduced by {} is unknown",
                     m.describe(reduction.input(0)), reduction);
  if (reduction.int_or("keepdims", 1) == 0)
    return m.decline("keepdims", "{} drops its axes, so its result broadcasts along others",
                     reduction);
  count = axes->size();
  if (count > 0 && axes->front() + count == view.shape(0)->size()) return Outcome::ok();
  return m.decline("axis", "{} does not reduce the last axes of {}", reduction,
                   m.describe(reduction.input(0)));
}

Outcome prove_normalized_shape(Match& m, const SpelledNorm& norm, Shape& normalized) {
  size_t count = 0;
  GRAFT_TRY(prove_trailing_axes(m, *norm.variance, count));
  if (size_t of_mean = 0; norm.mean) {
    GRAFT_TRY(prove_trailing_axes(m, *norm.mean, of_mean));
    if (of_mean != count)
      return m.decline("axis", "{} and {} reduce different axes", *norm.mean, *norm.variance);
  }
  GRAFT_TRY(m.prove_shape(norm.x, "[..., _]"));
  const Shape& whole = *m.shape(norm.x);
  normalized.assign(whole.end() - static_cast<ptrdiff_t>(std::min(count, whole.size())),
                    whole.end());
  return Outcome::ok();
}

Outcome prove_epsilon(Match& m, const SpelledNorm& norm, double& epsilon) {
  const Formula& padded = norm.padded;
  epsilon = padded.coefficient({});
  if ((padded.terms.size() == 1 || padded.terms.contains({})) && epsilon >= 0 && epsilon <= 1)
    return Outcome::ok();
  return m.decline("epsilon", "{} must add one constant from 0 to 1 to the variance",
                   *padded.nodes.back());
}

// Stages a scale or a bias in the shape and the type that the operator wants.
class Parameters {
 public:
  Parameters(Match& m, Edit& edit, const Value* x, Shape normalized, DType dtype)
      : m_(m), edit_(edit), x_(x), normalized_(std::move(normalized)), dtype_(dtype) {}

  Outcome stage_ones(const Value*& staged) const {
    const std::optional<int64_t> count = product(normalized_).value();
    if (!(count > 0) || count > kLargestParameter)
      return m_.decline("unproven", "a scale of ones for {} needs a fixed size up to {}, not {}",
                        m_.describe(x_), kLargestParameter, normalized_);
    const std::vector<double> ones(static_cast<size_t>(*count), 1);
    staged = edit_.constant(Tensor::from_reals(dtype_, *to_ints(normalized_), ones), "ones");
    return Outcome::ok();
  }

  Outcome stage(const Value* given, const Value*& staged) const {
    GRAFT_TRY(m_.prove_broadcasts_into(given, x_));
    Shape shape = *m_.shape(given);
    Ints leading;
    for (; shape.size() > normalized_.size() && shape[0] == 1; shape.erase(shape.begin()))
      leading.push_back(std::ssize(leading));
    if (equal(shape, normalized_) != Truth::yes)
      return m_.decline("shape-mismatch", "{} must have the shape {}", m_.describe(given),
                        normalized_);

    const Value* value = m_.dtype(given) == dtype_ ? given : before_widening(m_.analysis(), given);
    const Tensor* tensor = m_.constant(given);
    if (m_.dtype(value) == dtype_ && (leading.empty() || !tensor)) {
      staged = build::squeeze(edit_, value, leading);
      return Outcome::ok();
    }
    // A float16 model may keep 1 + w in float. Rounding it costs what rounding the result does.
    const auto fits = [&](double number) { return std::abs(number) <= largest_finite(dtype_); };
    if (!tensor || tensor->size() > kLargestParameter ||
        !std::ranges::all_of(tensor->reals(), fits))
      return m_.decline("dtype", "{} does not fit {}", m_.describe(given), dtype_);
    staged =
        edit_.constant(Tensor::from_reals(dtype_, *to_ints(shape), tensor->reals()), given->name);
    return Outcome::ok();
  }

 private:
  Match& m_;
  Edit& edit_;
  const Value* x_;
  Shape normalized_;
  DType dtype_;
};

raising::Region region_of(const SpelledNorm& norm, const SpelledNorm::Ending& ending) {
  raising::Region region(norm.x, ending.result);
  if (norm.mean) region.add(*norm.mean);
  region.add(norm.square);
  region.add(*norm.variance);
  region.add(norm.padded);
  region.add(ending.formula);
  return region;
}

Outcome fuse(Match& m, Edit& edit, const NormKind& kind, const SpelledNorm& norm,
             const SpelledNorm::Ending& ending) {
  Shape normalized;
  double epsilon = 0;
  GRAFT_TRY(prove_normalized_shape(m, norm, normalized));
  GRAFT_TRY(prove_epsilon(m, norm, epsilon));
  const raising::Region region = region_of(norm, ending);
  GRAFT_TRY(region.prove_replaceable(m));
  // The operators keep their statistics in float, which is ample only for a 16-bit result.
  if (bit_width(m.dtype(ending.result)) > 16)
    for (const Node* node : region.nodes())
      GRAFT_TRY(m.prove_dtype(node->output(), {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(raising::prove_available(m, kind.standard, kind.standard_since));

  const Value* scale = nullptr;
  const Value* bias = nullptr;
  const Parameters parameters(m, edit, norm.x, normalized, m.dtype(ending.result));
  GRAFT_TRY(ending.scale ? parameters.stage(ending.scale, scale) : parameters.stage_ones(scale));
  if (ending.bias) GRAFT_TRY(parameters.stage(ending.bias, bias));
  return edit.replace(
      ending.result,
      edit.op(m.opset() >= kind.standard_since ? kind.standard : kind.runtime,
              {region.operand(edit), scale, bias},
              {{"axis", -std::ssize(normalized)}, {"epsilon", static_cast<float>(epsilon)}}));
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
          .run = Surgeon::visiting({{{"ReduceMean"}, fuse_around}})};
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
