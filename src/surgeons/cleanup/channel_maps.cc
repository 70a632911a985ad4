#include "surgeons/cleanup/channel_maps.h"

#include <algorithm>
#include <cmath>

#include "ir/symbolic.h"
#include "ir/walk.h"
#include "surgeons/cleanup/common.h"

namespace graft::cleanup {
namespace {

using Numbers = std::vector<double>;

// A map is held in memory, once for each step.
constexpr int64_t kMostChannels = 1 << 20;
constexpr size_t kMostSteps = 8;

// Before opset 14, further outputs are what asks for training.
bool uses_stored_statistics(const Node& norm) {
  return norm.output_count() == 1 && norm.int_or("training_mode", 0) == 0 &&
         norm.int_or("spatial", 1) == 1;
}

std::optional<Layer> arrange_layer(Analysis& analysis, const Node& node, const Ints& sizes) {
  const auto span = [&](size_t first, size_t last = SIZE_MAX) {
    return product(to_shape(sizes), first, last).value().value_or(0);
  };
  const DType dtype = analysis.dtype(node.input(1));
  const Shape* result = analysis.shape(node.output());
  const std::optional<size_t> rank = result ? std::optional(result->size()) : std::nullopt;
  const int64_t first = sizes.front(), last = sizes.back();

  if (node.is("Conv") && sizes.size() > 2)
    return Layer{&node, dtype, first, {first, span(1)}, {first, 1}, sizes.size()};
  if (const int64_t groups = node.int_or("group", 1);
      node.is("ConvTranspose") && sizes.size() > 2 && groups > 0 && first % groups == 0) {
    const Ints grouped = {groups, first / groups, sizes[1], span(2)};
    return Layer{&node, dtype, groups * sizes[1], grouped, {groups, 1, sizes[1], 1}, sizes.size()};
  }
  if (node.is("Gemm") && sizes.size() == 2)
    return node.int_or("transB", 0) != 0 ? Layer{&node, dtype, first, sizes, {first, 1}, 2}
                                         : Layer{&node, dtype, last, sizes, {last}, 2};
  if (node.is("MatMul") && sizes.size() >= 2 && rank != 0)
    return Layer{&node, dtype, last, sizes, {last}, rank, rank.value_or(1) - 1};
  if (node.is("BatchNormalization") && sizes.size() == 1 && uses_stored_statistics(node) &&
      rank >= 2 && dtype == analysis.dtype(node.output()))
    return Layer{&node, dtype, first, sizes, sizes, rank};
  return std::nullopt;
}

// The numbers of an operand that is broadcast against the layer's result.
std::optional<Numbers> per_channel(const Tensor* operand, const Layer& layer) {
  const size_t rank = layer.rank.value_or(1);
  if (!operand || !is_float(operand->dtype()) || operand->shape().size() > rank)
    return std::nullopt;
  if (operand->size() == 1)
    return Numbers(static_cast<size_t>(layer.channels), operand->reals()[0]);
  Ints given = operand->shape(), wanted(rank, 1);
  given.insert(given.begin(), rank - given.size(), 1);
  wanted[layer.channel_axis] = layer.channels;
  return given == wanted ? std::optional(operand->reals()) : std::nullopt;
}

std::optional<ChannelMap> map_of_norm(const NodeFacts& norm, const Layer& layer) {
  if (!uses_stored_statistics(norm.node) || layer.channel_axis != 1) return std::nullopt;
  std::vector<Numbers> given;
  for (size_t slot = 1; slot <= 4; ++slot) {
    const Tensor* tensor = norm.constant(slot);
    if (!tensor || !is_float(tensor->dtype()) || tensor->shape() != Ints{layer.channels})
      return std::nullopt;
    given.push_back(tensor->reals());
  }
  ChannelMap map{given[0], given[1]};
  const Numbers &mean = given[2], &variance = given[3];
  const double epsilon = norm.node.float_or("epsilon", 1e-5F);
  for (size_t channel = 0; channel < mean.size(); ++channel) {
    map.scale[channel] /= std::sqrt(variance[channel] + epsilon);
    map.shift[channel] -= mean[channel] * map.scale[channel];
  }
  return map;
}

std::optional<ChannelMap> map_of_step(const NodeFacts& step, const Value* x, const Layer& layer) {
  const Node& node = step.node;
  const bool is_first = node.input(0) == x;
  if (node.is("BatchNormalization")) return is_first ? map_of_norm(step, layer) : std::nullopt;
  const bool shifts = node.is("Add") || node.is("Sub");
  if (!shifts && !node.is("Mul") && !(node.is("Div") && is_first)) return std::nullopt;
  std::optional<Numbers> operand = per_channel(step.constant(is_first ? 1 : 0), layer);
  if (!operand) return std::nullopt;

  for (double& number : *operand) {
    if (node.is("Div")) number = 1 / number;
    if (node.is("Sub") && is_first) number = -number;
  }
  if (!shifts) return ChannelMap{*operand, Numbers(operand->size(), 0)};
  return ChannelMap{Numbers(operand->size(), node.is("Sub") && !is_first ? -1 : 1), *operand};
}

bool are_finite(const Numbers& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::isfinite(number); });
}

}  // namespace

bool ChannelMap::scales() const {
  return std::ranges::any_of(scale, [](double factor) { return factor != 1; });
}

std::optional<ChannelMap> read_channel_map(const NodeFacts& step, const Value* x,
                                           const Layer& layer) {
  std::optional<ChannelMap> map = map_of_step(step, x, layer);
  return map && are_finite(map->scale) && are_finite(map->shift) ? map : std::nullopt;
}

std::optional<Layer> read_layer(Analysis& analysis, const Node& node) {
  const Shape* shape = is_ordinary(node) ? analysis.shape(node.input(1)) : nullptr;
  const std::optional<Ints> sizes = shape ? to_ints(*shape) : std::nullopt;
  if (!sizes || sizes->empty() || !(product(*shape).value() > 0) ||
      !is_float(analysis.dtype(node.input(1))) || reads_dequantized(node))
    return std::nullopt;
  std::optional<Layer> layer = arrange_layer(analysis, node, *sizes);
  return layer && layer->channels <= kMostChannels ? layer : std::nullopt;
}

std::vector<ChannelStep> read_channel_steps(Analysis& analysis, const Layer& layer) {
  std::vector<ChannelStep> steps;
  for (const Value* x = layer.node->output(); steps.size() < kMostSteps;) {
    const Node* node = only_reader(x);
    std::optional<ChannelMap> map = node ? map_of_step(analysis.of(*node), x, layer) : std::nullopt;
    if (!map) break;
    for (size_t channel = 0; !steps.empty() && channel < map->scale.size(); ++channel) {
      map->shift[channel] += steps.back().so_far.shift[channel] * map->scale[channel];
      map->scale[channel] *= steps.back().so_far.scale[channel];
    }
    if (!are_finite(map->scale) || !are_finite(map->shift)) break;
    steps.push_back({node, *std::move(map)});
    x = node->output();
  }
  return steps;
}

}  // namespace graft::cleanup
