// A scale and a shift of each channel, before a layer or after it, can be made by the layer's
// weight and bias.
#include <algorithm>
#include <cmath>
#include <map>

#include "graft/recipes.h"
#include "ops/evaluate.h"
#include "surgeons/cleanup/channel_maps.h"
#include "surgeons/cleanup/common.h"
#include "surgeons/cleanup/input_steps.h"
#include "tensor/extremes.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

using cleanup::ChannelMap;
using cleanup::ChannelStep;
using cleanup::InputStep;
using cleanup::Layer;

// Each reader of a shared weight is compared with all the others.
constexpr size_t kMostSharers = 64;
constexpr int64_t kLargestBias = 1 << 22;
// Within this factor of 1, a scale keeps any weight that is of use inside the range of float32.
constexpr double kHarmlessScale = 0x1p40;

// The readers of a weight are folded one by one, and only the very same recipe is stored once.
using ScaledWeights = std::map<std::tuple<const Value*, Ints, std::vector<double>>, Tensor>;

double largest_of(const std::vector<double>& numbers) {
  double largest = 0;
  for (const double number : numbers) largest = std::max(largest, std::abs(number));
  return largest;
}

class WeightFold {
 public:
  WeightFold(Analysis& analysis, Layer layer)
      : analysis_(analysis),
        layer_(std::move(layer)),
        node_(*layer_.node),
        steps_(cleanup::read_channel_steps(analysis, layer_)) {}

  WeightFold(Analysis& analysis, Layer layer, const InputStep& before)
      : analysis_(analysis),
        layer_(std::move(layer)),
        node_(*layer_.node),
        steps_({{before.node, {std::vector<double>(before.bias.size(), 1), before.bias}}}),
        before_(&before) {}

  /// A `MatMul` needs an `Add` for its bias, so one step that shifts may be all that it would get.
  bool is_worthwhile() const {
    if (steps_.size() != 1 || !node_.is("MatMul")) return !steps_.empty();
    return !last().is("Add") && !last().is("Sub");
  }

  const Node& last() const { return before_ ? node_ : *steps_.back().node; }

  /// Gives up the steps from the first that scales, and says whether there were any.
  bool keep_only_shifts() {
    const auto scaling =
        std::ranges::find_if(steps_, [](const ChannelStep& step) { return step.so_far.scales(); });
    const bool has_any = scaling != steps_.end();
    steps_.erase(scaling, steps_.end());
    return has_any;
  }

  Outcome prove() {
    if (scales_weight()) GRAFT_TRY(prove_weight_can_be_scaled());
    return compute_bias();
  }

  Outcome stage(Edit& edit, ScaledWeights& made) const {
    Inputs inputs = node_.inputs();
    if (before_) inputs[0] = before_->input;
    if (scales_weight()) {
      const auto known =
          made.try_emplace({weight(), scaled_side().factor_shape, factors()}, scaled_weight());
      inputs[1] = edit.constant(known.first->second, weight()->name + "_folded");
    }
    const Value* bias = bias_ ? edit.constant(*bias_, weight()->name + "_bias") : nullptr;
    if (node_.is("MatMul")) {
      const Value* product = edit.copy_of(node_, inputs).output();
      return edit.replace(last().output(), bias ? edit.op("Add", {product, bias}) : product);
    }
    inputs.resize(std::max<size_t>(inputs.size(), 3));
    inputs[2] = bias;
    return edit.replace(last().output(), edit.copy_of(node_, inputs, {{"beta", {}}}).output());
  }

 private:
  const Value* weight() const { return node_.input(1); }
  const ChannelMap& map() const { return steps_.back().so_far; }
  const Layer& scaled_side() const { return before_ ? before_->side : layer_; }
  const std::vector<double>& factors() const { return before_ ? before_->map.scale : map().scale; }
  bool scales_weight() const { return (before_ ? before_->map : map()).scales(); }

  Outcome prove_weight_can_be_scaled() const {
    if (!cleanup::is_stored(*weight()) || !analysis_.constant(weight()))
      return Outcome::declined("not-constant", text("{} is not a stored constant", weight()));
    const auto is_alike = [&](const Use& use) { return use.slot == 1 && scales_alike(*use.node); };
    if (weight()->is_input() || weight()->uses().size() > kMostSharers ||
        !std::ranges::all_of(weight()->uses(), is_alike))
      return Outcome::declined("shared-weight",
                               text("{} has other uses, so it would be stored twice", weight()));
    return prove_weight_stays_in_range();
  }

  // If so, that node will get the same new weight, and the old one will go.
  bool scales_alike(const Node& reader) const {
    if (&reader == &node_) return true;
    const std::optional<Layer> layer =
        reader.is(node_.op()) ? cleanup::read_layer(analysis_, reader) : std::nullopt;
    if (before_ || !layer || layer->factor_shape != layer_.factor_shape) return false;
    WeightFold other(analysis_, *layer);
    return other.is_worthwhile() && other.map().scale == map().scale && other.compute_bias();
  }

  Outcome prove_weight_stays_in_range() const {
    const double scale = largest_of(factors());
    const bool is_half = layer_.dtype == DType::float16;
    if (scale == 0 || (!is_half && scale <= kHarmlessScale && scale >= 1 / kHarmlessScale))
      return Outcome::ok();
    const double before = largest_finite_magnitudes({*analysis_.constant(weight())}).front();
    const double after = before * scale;
    // Below this, too many of the weights would be subnormal, and lose their digits.
    const double least = is_half ? 0x1p-10 : 0x1p-100;
    if (after <= largest_finite(layer_.dtype) && after >= std::min(before, least) &&
        scale <= largest_finite(DType::float32))
      return Outcome::ok();
    return Outcome::declined("out-of-range",
                             text("{} cannot hold {} times {:g}", layer_.dtype, weight(), scale));
  }

  Tensor scaled_weight() const {
    const Tensor& stored = *analysis_.constant(weight());
    const DType wide = layer_.dtype == DType::float64 ? DType::float64 : DType::float32;
    const Tensor product = recipes::apply(
        recipes::Binary::multiply, recipes::cast(stored.reshaped(scaled_side().weight_shape), wide),
        Tensor::from_reals(wide, scaled_side().factor_shape, factors()));
    return recipes::cast(product, layer_.dtype).reshaped(stored.shape());
  }

  Outcome compute_bias() {
    const Tensor* old = analysis_.constant(node_.input(2));
    if (node_.input(2) && !(old && is_float(old->dtype())))
      return Outcome::declined("not-constant", text("{} is not a constant", node_.input(2)));
    // That of a Gemm may have a row for each row of the result.
    Ints shape = {layer_.channels};
    if (old && old->shape().size() == 2) shape.insert(shape.begin(), old->shape().front());
    const int64_t rows = shape.size() == 2 ? shape.front() : 1;
    if (rows > kLargestBias / layer_.channels) return would_grow();
    const auto offsets = broadcast_offsets(old ? old->shape() : Ints(), shape);
    if (!offsets)
      return Outcome::declined("type-mismatch", text("{} does not fit {}", node_.input(2), node_));

    const std::vector<double> given = old ? old->reals() : std::vector<double>{0};
    const double beta = node_.float_or("beta", 1);
    std::vector<double> numbers;
    for (const size_t offset : *offsets) {
      const size_t channel = numbers.size() % map().scale.size();
      numbers.push_back(given[offset] * beta * map().scale[channel] + map().shift[channel]);
      if (!(std::abs(numbers.back()) <= largest_finite(layer_.dtype)))
        return Outcome::declined(
            "out-of-range", text("{} cannot hold a bias of {:g}", layer_.dtype, numbers.back()));
    }
    bias_.reset();
    if (!old && largest_of(numbers) == 0) return Outcome::ok();
    bias_ = Tensor::from_reals(layer_.dtype, shape, numbers);
    return bias_->byte_size() <= bytes_freed() + cleanup::kMostBytesAdded ? Outcome::ok()
                                                                          : would_grow();
  }

  Outcome would_grow() const {
    return Outcome::declined("would-grow",
                             text("a bias for {} is larger than what it would replace", node_));
  }

  // Each use of a constant answers for an equal share of it.
  uint64_t bytes_freed() const {
    Inputs operands = {node_.input(2)};
    for (const ChannelStep& step : steps_)
      std::ranges::copy(step.node->inputs(), std::back_inserter(operands));
    uint64_t bytes = 0;
    for (const Value* operand : operands)
      if (operand && cleanup::is_stored(*operand) && analysis_.constant(operand))
        bytes += analysis_.constant(operand)->byte_size() / operand->uses().size();
    return bytes;
  }

  Analysis& analysis_;
  Layer layer_;
  const Node& node_;
  std::vector<ChannelStep> steps_;
  /// If set, this is the only step.
  const InputStep* before_ = nullptr;
  std::optional<Tensor> bias_;
};

void fold_steps_into(Rewriter& rewriter, const Node& node, ScaledWeights& made) {
  if (!cleanup::only_reader(node.output())) return;
  const std::optional<Layer> layer = cleanup::read_layer(rewriter.analysis(), node);
  if (!layer) return;
  WeightFold fold(rewriter.analysis(), *layer);
  if (!fold.is_worthwhile()) return;
  if (const Outcome whole = fold.prove(); !whole)
    if (!fold.keep_only_shifts() || !fold.is_worthwhile() || !fold.prove())
      return rewriter.decline(node, whole);
  std::ignore =
      rewriter.rewrite(fold.last(), [&](Match&, Edit& edit) { return fold.stage(edit, made); });
}

void fold_step_before(Rewriter& rewriter, const Node& node, ScaledWeights& made) {
  if (cleanup::only_reader(node.input(0)) != &node || !node.output_is_used(0)) return;
  const std::optional<Layer> layer = cleanup::read_layer(rewriter.analysis(), node);
  const auto step = layer ? cleanup::read_input_step(rewriter.analysis(), *layer) : std::nullopt;
  if (!step) return;
  WeightFold fold(rewriter.analysis(), *layer, *step);
  std::ignore = rewriter.rewrite(node, [&](Match&, Edit& edit) {
    GRAFT_TRY(fold.prove());
    return fold.stage(edit, made);
  });
}

Surgeon folding_into(std::vector<OpId> layers, std::string name, std::string summary) {
  return {.name = std::move(name),
          .summary = std::move(summary),
          .declines = {"not-constant", "out-of-range", "shared-weight", "would-grow"},
          .run = [layers = std::move(layers)](Rewriter& rewriter) {
            cleanup::unlist_constants(rewriter);
            ScaledWeights made;
            const auto visitor = [&](auto fold) -> Rewriter::Visitor {
              return {layers,
                      [&made, fold](Rewriter& own, const Node& node) { fold(own, node, made); }};
            };
            rewriter.settle({visitor(fold_steps_into), visitor(fold_step_before)});
          }};
}

}  // namespace

Surgeon fold_into_convolutions() {
  return folding_into({"BatchNormalization", "Conv", "ConvTranspose"}, "FoldIntoConvolutions",
                      "Folds BatchNormalization, and arithmetic with a constant for each channel, "
                      "into the Conv, ConvTranspose or BatchNormalization beside it.");
}

Surgeon fold_into_matrices() {
  return folding_into({"Gemm", "MatMul"}, "FoldIntoMatrices",
                      "Folds BatchNormalization, and arithmetic with a constant for each column, "
                      "into the Gemm or MatMul beside it.");
}

}  // namespace graft::surgeons
