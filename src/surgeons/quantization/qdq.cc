#include <algorithm>
#include <array>

#include "analysis/analysis.h"
#include "graft/recipes.h"
#include "graft/surgeon.h"
#include "rewrite/build.h"
#include "tensor/storage.h"

namespace graft::surgeons {
namespace {

// ONNX Runtime has its own pair, from before the standard one took 16 bits.
constexpr std::array<std::string_view, 2> kDomains = {"", kMicrosoftDomain};
enum Slot : uint8_t { kData, kScale, kZeroPoint };

Outcome prove_codes(Match& m, const Value* codes) {
  return m.prove_dtype(codes, {DType::uint8, DType::int8, DType::uint16, DType::int16, DType::uint4,
                               DType::int4, DType::int32});
}

// An omitted zero point is 0.
bool same_parameter(Match& m, const Value* a, const Value* b) {
  if (a == b) return true;
  if (!a) std::swap(a, b);
  const Tensor* first = m.constant(a);
  if (!first || (b && !m.constant(b))) return false;
  const Tensor second = b ? *m.constant(b) : Tensor::zeros(first->dtype(), first->shape());
  return first->size() == 1 && second.size() == 1
             ? first->dtype() == second.dtype() && first->bytes() == second.bytes()
             : content_digest(*first) == content_digest(second);
}

Outcome prove_round_trip(Match& m, const Node& quantize, const Node& dequantize) {
  const bool per_tensor = m.scalar(quantize.input(kScale)).has_value();
  if (same_parameter(m, quantize.input(kScale), dequantize.input(kScale)) &&
      same_parameter(m, quantize.input(kZeroPoint), dequantize.input(kZeroPoint)) &&
      (per_tensor || (quantize.int_or("axis", 1) == dequantize.int_or("axis", 1) &&
                      quantize.int_or("block_size", 0) == dequantize.int_or("block_size", 0))))
    return Outcome::ok();
  return m.decline("parameters-differ", "{} does not undo {}", dequantize, quantize);
}

Outcome stage_clip(Match& m, Edit& edit, const Node& quantize, const Value*& x) {
  const Value* zero_point = quantize.input(kZeroPoint);
  const std::optional<double> scale = m.scalar(quantize.input(kScale));
  if (!scale || (zero_point && (!m.constant(zero_point) || m.constant(zero_point)->size() != 1)))
    return m.decline("no-single-range", "{} must have one constant scale and zero point", quantize);
  const Value* codes = zero_point ? zero_point : quantize.output();
  GRAFT_TRY(prove_codes(m, codes));
  const DType dtype = m.dtype(codes);
  const auto levels = static_cast<double>(int64_t{1} << bit_width(dtype));
  const bool is_unsigned = dtype == DType::uint8 || dtype == DType::uint16 || dtype == DType::uint4;
  const double zero =
      zero_point ? recipes::cast(*m.constant(zero_point), DType::float64).reals().front() : 0;
  const double lowest = (is_unsigned ? 0 : -levels / 2) - zero;
  const auto [low, high] = std::minmax({lowest * *scale, (lowest + levels - 1) * *scale});
  const DType real = m.dtype(quantize.input(kScale));
  x = edit.opset() >= 11
          ? edit.op("Clip",
                    {build::cast(edit, x, real), edit.scalar(real, low), edit.scalar(real, high)})
          : edit.op("Clip", {x},
                    {{"min", static_cast<float>(low)}, {"max", static_cast<float>(high)}});
  return Outcome::ok();
}

std::vector<Rule> pair_rules(bool (*clips)(const Match&, const Value* x)) {
  std::vector<Rule> rules;
  for (const std::string_view domain : kDomains) {
    Pattern p;
    const Var x = p.value("x");
    const Var quantize = p.op({"QuantizeLinear", domain}, {x, p.value("scale"), rest});
    p.root({"DequantizeLinear", domain}, {quantize, p.value("its scale"), rest});
    auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
      const Node& dequantize = m.root();
      GRAFT_TRY(prove_round_trip(m, m.node(quantize), dequantize));
      const Value* result = m[x];
      if (clips(m, result)) {
        GRAFT_TRY(stage_clip(m, edit, m.node(quantize), result));
        edit.approximate("not-rounded", "values are no longer rounded to quantisation steps");
      } else {
        edit.approximate("not-quantized", "values are no longer rounded or saturated");
      }
      const DType wanted = m.dtype(dequantize.output());
      if (wanted != DType::undefined && m.dtype(result) != DType::undefined)
        result = build::cast(edit, result, wanted);
      return edit.replace(dequantize.output(), result);
    };
    rules.push_back({std::move(p), rewrite});
  }
  return rules;
}

// Which scale and zero point each element has: one for all, one for each index along an axis, or
// one for each block along it.
struct Granularity {
  int64_t extent = 1;
  int64_t inner = 1;
  int64_t block = 0;

  int64_t blocks() const { return (extent - 1) / block + 1; }

  // Gives each of the `count` elements its parameter, in a tensor of one axis.
  Tensor spread(const Tensor& parameters, int64_t count) const {
    const int64_t outer = count / extent / inner;
    if (block == 0)
      return recipes::broadcast(parameters.reshaped({extent, 1}), {outer, extent, inner})
          .reshaped({count});
    const int64_t length = std::min(block, extent);
    Tensor all = recipes::broadcast(parameters.reshaped({outer, blocks(), 1, inner}),
                                    {outer, blocks(), length, inner});
    if (extent % length != 0)
      all = all.reshaped({outer, blocks() * length, inner}).sliced(1, 0, extent);
    return all.reshaped({count});
  }
};

Outcome prove_granularity(Match& m, const Tensor& codes, const Tensor& scales, Granularity& grain) {
  if (scales.size() == 1) return Outcome::ok();
  Ints shape = codes.shape();
  if (const auto axis = normalize_axis(m.root().int_or("axis", 1), shape.size())) {
    grain = {shape[*axis], 1, std::max<int64_t>(m.root().int_or("block_size", 0), 0)};
    for (size_t later = *axis + 1; later < shape.size(); ++later) grain.inner *= shape[later];
    if (grain.block > 0) shape[*axis] = grain.blocks();
    if (scales.shape() == (grain.block > 0 ? shape : Ints{grain.extent})) return Outcome::ok();
  }
  return m.decline("shape-mismatch", "scales of shape {} do not fit codes of shape {}",
                   scales.shape(), codes.shape());
}

Tensor dequantized(DType dtype, const Tensor& codes, const Tensor& scales, const Tensor& zeros,
                   Granularity grain) {
  using recipes::Binary;
  if (codes.size() == 0) return Tensor::zeros(dtype, codes.shape());
  // The result must be rounded once. In float32, a byte times a 16-bit scale is exact.
  const bool is_narrow = bit_width(codes.dtype()) <= 8 && scales.dtype() == dtype;
  const DType working = is_narrow ? DType::float32 : DType::float64;
  const auto spread = [&](const Tensor& parameters) {
    return grain.spread(recipes::cast(parameters, working), codes.size());
  };
  const Tensor steps = recipes::apply(
      Binary::subtract, recipes::cast(codes, working).reshaped({codes.size()}), spread(zeros));
  return recipes::cast(recipes::apply(Binary::multiply, steps, spread(scales)), dtype)
      .reshaped(codes.shape());
}

Rule fold_rule(std::string_view domain) {
  Pattern p;
  const Var codes = p.constant("codes"), scale = p.value("scale"), zero = p.value("zero point");
  p.root({"DequantizeLinear", domain}, {codes, scale, maybe(zero)});
  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    GRAFT_TRY(m.prove_attributes_among(old, {"axis", "block_size", "output_dtype"}));
    GRAFT_TRY(prove_codes(m, m[codes]));
    GRAFT_TRY(m.prove_constant(scale));
    GRAFT_TRY(m.prove_dtype(scale, {DType::float32, DType::float16, DType::bfloat16}));
    const Tensor& scales = *m.constant(scale);
    Tensor zeros = Tensor::zeros(DType::uint8, scales.shape());
    if (m[zero]) {
      GRAFT_TRY(m.prove_constant(zero));
      GRAFT_TRY(m.prove_same_dtype(zero, codes));
      zeros = *m.constant(zero);
    }
    if (zeros.size() != scales.size())
      return m.decline("shape-mismatch", "{} must match {}", m.describe(zero), m.describe(scale));
    Granularity grain;
    GRAFT_TRY(prove_granularity(m, *m.constant(codes), scales, grain));
    const DType dtype = is_float(m.dtype(old.output())) ? m.dtype(old.output()) : scales.dtype();
    return edit.replace(
        old.output(), edit.constant(dequantized(dtype, *m.constant(codes), scales, zeros, grain)));
  };
  return {std::move(p), rewrite};
}

}  // namespace

Surgeon remove_qdq() {
  return {.name = "RemoveQDQ",
          .summary = "Removes each QuantizeLinear and the DequantizeLinear that undoes it.",
          .options = {{"keep_clip_after_inputs", OptionType::boolean, "false",
                       "Turn a pair that reads an input into a Clip to its range."}},
          .declines = {"no-single-range", "parameters-differ"},
          .rules = pair_rules([](const Match& m, const Value* x) {
            return x->is_input() && m.options().get<bool>("keep_clip_after_inputs");
          })};
}

Surgeon qdq_to_clip() {
  return {.name = "QDQToClip",
          .summary =
              "Turns each QuantizeLinear and the DequantizeLinear that undoes it into a "
              "Clip to their range.",
          .declines = {"no-single-range", "parameters-differ"},
          .rules = pair_rules([](const Match&, const Value*) { return true; })};
}

Surgeon remove_deq_lin() {
  return {.name = "RemoveDeqLin",
          .summary = "Replaces the DequantizeLinear of a constant by its result.",
          .declines = {"not-constant", "shape-mismatch"},
          .rules = {fold_rule(kDomains[0]), fold_rule(kDomains[1])}};
}

}  // namespace graft::surgeons
