#include "surgeons/cleanup/input_steps.h"

#include <algorithm>

#include "graft/recipes.h"
#include "ir/symbolic.h"
#include "ops/operators.h"
#include "surgeons/cleanup/common.h"

namespace graft::cleanup {
namespace {

constexpr int kLongestPreparation = 6;
constexpr int64_t kMostInputChannels = 1 << 20;

// Of a node whose other input, if it has one, is a constant.
const Value* variable_operand(Analysis& analysis, const Node& node) {
  if (!node.input(1) || analysis.constant(node.input(1))) return node.input(0);
  return analysis.constant(node.input(0)) ? node.input(1) : nullptr;
}

bool prepares_an_input(Analysis& analysis, const Node* node) {
  for (int count = 0; count < kLongestPreparation && is_ordinary(*node); ++count) {
    if (!has_trait(node->op(), Trait::algebraic) && !node->is("Cast") && !node->is("Transpose"))
      break;
    const Value* x = variable_operand(analysis, *node);
    if (!x || !x->producer()) return x && x->is_input() && &x->graph() == &analysis.model().graph();
    node = x->producer();
  }
  return false;
}

std::optional<Layer> input_side(const Layer& layer, const Ints& sizes, size_t rank) {
  const Node& node = *layer.node;
  const auto side = [&](int64_t channels, Ints weight_shape, Ints factor_shape) {
    return Layer{&node,
                 layer.dtype,
                 channels,
                 std::move(weight_shape),
                 std::move(factor_shape),
                 rank,
                 node.is("MatMul") ? rank - 1 : 1};
  };
  if (rank < 2) return std::nullopt;
  const int64_t window = *product(to_shape(sizes), 2).value(), groups = node.int_or("group", 1);
  if (node.is("Conv") && groups > 0 && sizes[0] % groups == 0)
    return side(groups * sizes[1], {groups, sizes[0] / groups, sizes[1], window},
                {groups, 1, sizes[1], 1});
  if (node.is("ConvTranspose")) return side(sizes[0], {sizes[0], sizes[1] * window}, {sizes[0], 1});
  if (sizes.size() != 2 || node.int_or("transA", 0) != 0) return std::nullopt;
  return node.int_or("transB", 0) != 0 ? side(sizes[1], sizes, {sizes[1]})
                                       : side(sizes[0], sizes, {sizes[0], 1});
}

// Whether each result reads a shifted element for every weight of its channel.
bool sees_whole_shift(const Node& node) {
  const Ints* pads = node.find<Ints>("pads");
  return !node.is("ConvTranspose") && !node.string_or("auto_pad", "").starts_with("SAME") &&
         (!pads || *pads == Ints(pads->size(), 0));
}

std::vector<double> response_to(const std::vector<double>& shift, const Tensor& weight,
                                const Layer& side, int64_t outputs) {
  const Node& node = *side.node;
  Tensor terms = recipes::apply(recipes::Binary::multiply, weight.reshaped(side.weight_shape),
                                Tensor::from_reals(weight.dtype(), side.factor_shape, shift));
  if (!node.is("Conv") && node.int_or("transB", 0) == 0) terms = terms.transposed({1, 0});
  terms = terms.reshaped({outputs, terms.size() / outputs});
  std::vector<double> sums = recipes::reduce(recipes::Reduction::sum, terms, 1).reals();
  for (double& sum : sums) sum *= node.float_or("alpha", 1);
  return sums;
}

}  // namespace

std::optional<InputStep> read_input_step(Analysis& analysis, const Layer& layer) {
  const Node* node = layer.node->input(0)->producer();
  const Tensor* weight = analysis.constant(layer.node->input(1));
  if (!node || !weight || !is_ordinary(*node) || reads_dequantized(*node) ||
      !(node->is("BatchNormalization") || prepares_an_input(analysis, node)))
    return std::nullopt;
  const Value* x = variable_operand(analysis, *node);
  const Shape* shape = analysis.shape(x);
  const auto side = shape ? input_side(layer, weight->shape(), shape->size()) : std::nullopt;
  // Otherwise the node may be what gives the layer its channels.
  if (!side || side->channels > kMostInputChannels ||
      (*shape)[side->channel_axis] != side->channels)
    return std::nullopt;
  std::optional<ChannelMap> map = read_channel_map(analysis.of(*node), x, *side);
  if (!map) return std::nullopt;

  std::vector<double> bias(static_cast<size_t>(layer.channels));
  if (std::ranges::any_of(map->shift, [](double number) { return number != 0; })) {
    // A shift that centres the input comes back as a difference of large sums, which needs digits.
    if (layer.dtype != DType::float32 || !sees_whole_shift(*layer.node)) return std::nullopt;
    bias = response_to(map->shift, *weight, *side, layer.channels);
  }
  return InputStep{node, x, *side, *std::move(map), std::move(bias)};
}

}  // namespace graft::cleanup
