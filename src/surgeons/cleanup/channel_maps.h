#pragma once

#include <optional>
#include <vector>

#include "analysis/analysis.h"

// Layers whose output channels each have weights of their own, and the nodes after them that scale
// and shift each channel.
namespace graft::cleanup {

/// A `Conv`, `ConvTranspose`, `Gemm`, `MatMul` or `BatchNormalization`. Its weight is input 1, and
/// its bias, if it can have one, input 2.
struct Layer {
  const Node* node;
  DType dtype;
  int64_t channels;
  /// The weight in the first shape, times a factor for each channel in the second, scales the
  /// channels.
  Ints weight_shape;
  Ints factor_shape;
  /// Of the result. Without a rank, the channels are the last axis.
  std::optional<size_t> rank;
  size_t channel_axis = 1;
};

/// y = x * scale + shift, with a number for each channel.
struct ChannelMap {
  std::vector<double> scale;
  std::vector<double> shift;

  bool scales() const;
};

struct ChannelStep {
  const Node* node;
  /// From the layer's result to that of this node.
  ChannelMap so_far;
};

/// The map of a node that reads `x`, whose channels are those of `layer`, if it is one by finite
/// constants.
std::optional<ChannelMap> read_channel_map(const NodeFacts& step, const Value* x,
                                           const Layer& layer);

std::optional<Layer> read_layer(Analysis& analysis, const Node& node);

/// The nodes that follow the layer, each the only reader of the one before, for as long as they are
/// maps of its channels by finite constants.
std::vector<ChannelStep> read_channel_steps(Analysis& analysis, const Layer& layer);

}  // namespace graft::cleanup
