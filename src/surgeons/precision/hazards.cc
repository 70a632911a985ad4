#include "surgeons/precision/hazards.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "graft/questions.h"
#include "graft/recipes.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"
#include "ops/type_variables.h"
#include "rewrite/retyping.h"
#include "tensor/extremes.h"
#include "tensor/numbers.h"

namespace graft::precision {
namespace {

constexpr double kSmallestNormalFloat16 = 0x1p-14;
// A larger constant that is computed is a weight in another layout, and its source is looked at.
constexpr int64_t kLargestComputedConstant = 1 << 14;
// A product over more terms than there are coordinates in space is a learned projection.
constexpr int64_t kMostCoordinates = 4;

// A small error in the first input is a large one in the result.
constexpr OpId kOfExactInput[] = {"Sin", "Cos", "Tan", "Floor", "Ceil", "Round", "Mod", "Range"};
// The second input holds coordinates.
constexpr OpId kOfCoordinates[] = {"GridSample", "RoiAlign", "MaxRoiPool"};
// The result grows with the number of elements or exponentially, or does so on its way.
constexpr OpId kGrowing[] = {
    "ReduceSum",       "ReduceSumSquare", "ReduceL1", "ReduceL2", "ReduceProd",   "ReduceLogSum",
    "ReduceLogSumExp", "CumSum",          "CumProd",  "Exp",      "GlobalLpPool", "LpPool"};
// Norms that have no `stash_type` to keep their statistics in float32.
constexpr OpId kPlainNorms[] = {"LpNormalization", "MeanVarianceNormalization", "LRN"};
// The first result is of a modest size, whatever the inputs are.
constexpr OpId kBounding[] = {"Softmax",
                              "Hardmax",
                              "Sigmoid",
                              "HardSigmoid",
                              "Tanh",
                              "Erf",
                              "Sin",
                              "Cos",
                              "Atan",
                              "Sign",
                              "Softsign",
                              "Log",
                              "BatchNormalization",
                              "GroupNormalization",
                              "InstanceNormalization",
                              "LayerNormalization",
                              "LpNormalization",
                              "RMSNormalization",
                              "SimplifiedLayerNormalization",
                              skip_norm::kLayerNorm,
                              skip_norm::kRmsNorm,
                              ms("BiasSoftmax")};

bool is_among(const Step& step, std::span<const OpId> ops) {
  return std::ranges::find(ops, step.node->op()) != ops.end();
}

bool step_has(const Step& step, Trait trait) { return has_trait(step.node->op(), trait); }

// Arithmetic that has no weights of its own to learn.
bool is_plain_arithmetic(const Step& step) {
  return step.moves() || step_has(step, Trait::elementwise) || step_has(step, Trait::reduction) ||
         step.is("CumSum") || step.is("Range");
}

class HazardFinder {
 public:
  HazardFinder(const FloatFlow& flow, DType to, const KnownRanges& known)
      : flow_(flow), analysis_(flow.analysis()), to_(to), known_(known) {
    hazards_.causes.resize(flow.steps().size());
  }

  Hazards run() {
    measure_constants();
    keep_quantised_parts();
    keep_what_must_be_exact();
    keep_fragile_values();
    keep_huge_values();
    keep_measured_overflows();
    return std::move(hazards_);
  }

 private:
  using Causes = std::unordered_map<const Value*, Cause>;

  void keep(const Step& step, const Cause& cause) {
    if (Cause& first = hazards_.causes[flow_.index_of(step)]; !first) first = cause;
  }

  static Cause cause_of(const Causes& causes, const Value* value) {
    const auto found = causes.find(value);
    return found == causes.end() ? Cause{} : found->second;
  }

  bool is_constant(const Value* value) const { return analysis_.constant(value) != nullptr; }
  bool is_huge(double size) const { return std::isfinite(size) && size > largest_finite(to_); }
  bool is_tiny(double size) const {
    return to_ == DType::float16 && size > 0 && size < kSmallestNormalFloat16;
  }

  void measure_constants() {
    Inputs values;
    std::vector<Tensor> tensors;
    const auto add = [&](const Read& read) {
      std::optional<Tensor> tensor = stored_tensor(read.source);
      if (const Tensor* computed = tensor ? nullptr : analysis_.constant(read.source);
          computed && computed->size() <= kLargestComputedConstant)
        tensor = *computed;
      if (!tensor || tensor->dtype() == to_ || tensor->dtype() == DType::float16 ||
          bit_width(tensor->dtype()) <= 8 || !recipes::can_cast(tensor->dtype(), DType::float32) ||
          !magnitudes_.try_emplace(read.source).second)
        return;
      values.push_back(read.source);
      tensors.push_back(*std::move(tensor));
    };
    for (const Step& step : flow_.steps()) std::ranges::for_each(step.reads, add);
    std::ranges::for_each(flow_.outputs(), add);
    const std::vector<float> largest = largest_finite_magnitudes(tensors);
    for (size_t i = 0; i < values.size(); ++i) {
      magnitudes_[values[i]] = largest[i];
      if (is_huge(largest[i])) huge_[values[i]] = {Reason::out_of_range, values[i], largest[i]};
    }
  }

  // The largest number that the node holds itself, such as the fill of a `ConstantOfShape`.
  static double magnitude_of_attributes(const Step& step) {
    double largest = 0;
    for (const Attribute& attribute : step.node->attributes) {
      if (const auto* tensor = std::get_if<Tensor>(&attribute.value);
          tensor && step.is("ConstantOfShape") && tensor->size() == 1)
        largest = std::abs(tensor->reals()[0]);
      // ONNX Runtime's own operators take theirs as float32, and so does a norm its epsilon.
      if (const auto* number = std::get_if<float>(&attribute.value);
          number && step.node->op().domain.empty() && attribute.name != "epsilon")
        largest = std::max<double>(largest, std::abs(*number));
    }
    return largest;
  }

  // A runtime fuses an operator with the quantisation around it, and the scales set the codes.
  void keep_quantised_parts() {
    for (const Step& step : flow_.steps()) {
      if (step.is("QuantizeLinear")) keep(step, {Reason::quantised});
      if (!step.is("DequantizeLinear") || step.moves()) continue;
      keep(step, {Reason::quantised});
      for (const Value* result : step.results)
        for (const Step* reader : flow_.readers_of(result)) keep(*reader, {Reason::quantised});
    }
  }

  bool is_projection(const Step& step) const {
    return std::ranges::any_of(step.reads, [&](const Read& read) {
      const Shape* shape = analysis_.shape(read.source);
      return shape && shape->size() == 2 && std::ranges::all_of(*shape, [](const Dim& size) {
               return size.value().value_or(0) > kMostCoordinates;
             });
    });
  }

  // Angles, coordinates and indices, and the arithmetic before them.
  void keep_what_must_be_exact() {
    std::vector<std::pair<const Value*, Cause>> pending;
    const auto need = [&](const Read& read) {
      pending.emplace_back(read.source, Cause{Reason::position, read.node->input(read.slot)});
    };
    for (const Step& step : flow_.steps()) {
      for (const Read& read : step.reads) {
        if (!is_among(step, kOfExactInput) && !(read.slot == 1 && is_among(step, kOfCoordinates)))
          continue;
        need(read);
        keep(step, pending.back().second);
      }
    }
    for (const Read& read : flow_.fixed_reads())
      if (!is_sink(*read.node)) need(read);
    for (const Read& read : flow_.free_reads())
      if (const DType dtype = flow_.dtype(read.node->output());
          is_cast(*read.node) && (is_integer(dtype) || dtype == DType::float64))
        need(read);

    while (!pending.empty()) {
      const auto [value, cause] = pending.back();
      pending.pop_back();
      const Step* writer = flow_.writer_of(value);
      if (!hazards_.exact.insert(value).second || !writer) continue;
      if (multiplies_matrices(*writer) ? is_projection(*writer) : !is_plain_arithmetic(*writer))
        continue;
      keep(*writer, cause);
      for (const Read& read : writer->reads) pending.emplace_back(read.source, cause);
    }
  }

  bool is_square(const Step& step) const {
    if (step.reads.empty()) return false;
    if (step.is("Pow")) return analysis_.scalar(step.node->input(1)) == 2;
    return step.is("Mul") && step.reads.size() == 2 && step.reads[0].source == step.reads[1].source;
  }

  bool leads_to_a_norm(const Step& step, int budget) const {
    for (const Value* result : step.results)
      for (const Step* reader : flow_.readers_of(result))
        if (step_has(*reader, Trait::reduction) || reader->is("AveragePool") ||
            reader->is("Sqrt") || reader->is("Log") ||
            (budget > 1 && is_plain_arithmetic(*reader) && leads_to_a_norm(*reader, budget - 1)))
          return true;
    return false;
  }

  bool is_centre(const Step& step) const {
    if (!step.is("ReduceMean") || step.results.empty()) return false;
    return std::ranges::any_of(flow_.readers_of(step.results[0]), [&](const Step* reader) {
      return reader->is("Sub") || is_square(*reader);
    });
  }

  // Why the step's own result is fragile, whatever it reads.
  Cause own_fragility(const Step& step) const {
    constexpr int kStepsFromSquareToSum = 3;
    const Value* result = step.results.empty() ? nullptr : step.results[0];
    if (step.is("Range")) return {Reason::position, result};
    if (is_among(step, kGrowing) || is_centre(step) ||
        (is_square(step) && leads_to_a_norm(step, kStepsFromSquareToSum)))
      return {Reason::statistic, result};
    if (const double size = magnitude_of_attributes(step); is_tiny(size))
      return {Reason::out_of_range, result, size};
    return {};
  }

  Cause fragility_of(const Step& step, const Read& read) const {
    if (const auto found = magnitudes_.find(read.source); found != magnitudes_.end()) {
      // Next to nothing is lost with a bias that is next to nothing. An epsilon is one number.
      const bool is_bias = (step.is("Add") || step.is("Sub")) && !analysis_.scalar(read.source);
      if (is_tiny(found->second) && !is_bias)
        return {Reason::out_of_range, read.source, found->second};
      return {};
    }
    const DType dtype = flow_.dtype(read.source);
    if (is_integer(dtype) && bit_width(dtype) > 8) return {Reason::position, read.source};
    return is_constant(read.source) ? Cause{} : cause_of(fragile_, read.source);
  }

  // A fragile value is a count, a sum, or next to 0. What is computed from it and from constants is
  // fragile too. That ends where it meets an ordinary value, as a norm's factor meets its input.
  void keep_fragile_values() {
    for (const Step& step : flow_.steps()) {
      if (step.kind != Step::Kind::carries) continue;
      keep(step, {Reason::carried, step.results[0]});
      fragile_[step.results[0]] = {Reason::carried, step.results[0]};
    }
    for (const Step& step : flow_.steps()) {
      if (is_among(step, kPlainNorms)) keep(step, {Reason::statistic, step.node->output()});
      Cause cause = own_fragility(step);
      if (!cause) cause = inherited_fragility(step);
      if (!cause) continue;
      keep(step, cause);
      for (const Value* result : step.results) fragile_.try_emplace(result, cause);
    }
  }

  // Keeps the step if it reads a fragile value, and says why if its results are fragile too.
  Cause inherited_fragility(const Step& step) {
    const bool has_weights =
        !step.moves() && (multiplies_matrices(step) || !find_operator(step.node->op()));
    Cause first;
    size_t fragile = 0, ordinary = 0;
    for (const Read& read : step.reads) {
      const Cause cause = fragility_of(step, read);
      const bool is_fixed = is_constant(read.source);
      if (cause && (is_fixed || !has_weights) && !first) first = cause;
      if (!is_fixed) ++(cause ? fragile : ordinary);
    }
    if (!first) return {};
    keep(step, first);
    const bool has_tiny_constant = std::ranges::any_of(step.reads, [&](const Read& read) {
      return is_constant(read.source) && fragility_of(step, read);
    });
    const bool ends = !is_plain_arithmetic(step) || is_among(step, kBounding) ||
                      (ordinary > 0 && !has_tiny_constant) || (step.is("Div") && fragile == 2) ||
                      (step.is("Sqrt") && first.reason == Reason::position);
    return ends ? Cause{} : first;
  }

  // Whether the results may be huge because this read is.
  bool passes_on(const Step& step, const Read& read) const {
    const std::optional<double> number = analysis_.scalar(read.source);
    if (step.is("Clip")) {
      const auto is_limit = [&](size_t slot) {
        const auto limit = analysis_.scalar(step.node->input(slot));
        return limit && std::abs(*limit) <= largest_finite(to_);
      };
      if (read.slot == 0) return !is_limit(1) || !is_limit(2);
      return !number || (read.slot == 1) == (*number > 0);
    }
    if (number && (step.is("Min") || step.is("Max"))) return step.is("Max") == (*number > 0);
    if (step.is("Exp") || step.is("Reciprocal") || (step.is("Div") && read.slot == 1)) return false;
    const auto is_statistic = [&](const Read& each) {
      return cause_of(fragile_, each.source).reason == Reason::statistic;
    };
    const bool normalises = (step.is("Mul") || step.is("Div")) && !number &&
                            std::ranges::count_if(step.reads, is_statistic) == 1;
    return !normalises;
  }

  // What is computed from a number beyond the type's range may be beyond it too, until an operator
  // bounds it. So a mask keeps its scores, up to the softmax.
  void keep_huge_values() {
    for (const Value* mask : known_.masks) huge_[mask] = {Reason::out_of_range, mask};
    for (bool loop_is_open = true; std::exchange(loop_is_open, false);)
      for (const Step& step : flow_.steps())
        if (spread_huge_values(step) && !step.node->subgraphs().empty()) loop_is_open = true;
    for (const auto& [value, cause] : huge_) hazards_.too_large.insert(value);
  }

  // Whether a result was found to be huge for the first time.
  bool spread_huge_values(const Step& step) {
    Cause passed;
    if (const double size = magnitude_of_attributes(step); is_huge(size)) {
      const Cause own{Reason::out_of_range, step.node->output(), size};
      keep(step, own);
      if (!step.is("Clip")) passed = own;
    }
    for (const Read& read : step.reads) {
      const Cause cause = cause_of(huge_, read.source);
      if (!cause || is_attention_mask(read)) continue;
      keep(step, cause);
      if (!passed && passes_on(step, read)) passed = cause;
    }
    bool is_news = false;
    for (size_t i = is_among(step, kBounding) ? 1 : 0; passed && i < step.results.size(); ++i)
      if (!magnitudes_.contains(step.results[i]))
        is_news = huge_.try_emplace(step.results[i], passed).second || is_news;
    return is_news;
  }

  void keep_measured_overflows() {
    const auto overflow_of = [&](const Value* value) {
      const auto found = known_.measured.find(value);
      if (found == known_.measured.end() || found->second <= known_.measured_limit) return Cause{};
      hazards_.too_large.insert(value);
      return Cause{Reason::overflow, value, found->second};
    };
    for (const Step& step : flow_.steps()) {
      for (const Value* result : step.results)
        if (const Cause cause = overflow_of(result)) keep(step, cause);
      for (const Read& read : step.reads)
        if (const Cause cause = overflow_of(read.source); cause && !is_attention_mask(read))
          keep(step, cause);
    }
  }

  const FloatFlow& flow_;
  Analysis& analysis_;
  DType to_;
  const KnownRanges& known_;
  Hazards hazards_;
  // Of the constants that may be beyond the range of `to_`.
  std::unordered_map<const Value*, double> magnitudes_;
  Causes fragile_;
  Causes huge_;
};

}  // namespace

Hazards find_hazards(const FloatFlow& flow, DType to, const KnownRanges& known) {
  return HazardFinder(flow, to, known).run();
}

bool is_attention_mask(const Read& read) {
  const AttentionSlots* slots = attention_slots_of(read.node->op());
  return slots && read.slot == slots->mask;
}

}  // namespace graft::precision
