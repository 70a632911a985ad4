#pragma once

#include "surgeons/cleanup/channel_maps.h"

namespace graft::cleanup {

/// A node before a layer that scales and shifts each of the layer's input channels.
struct InputStep {
  const Node* node;
  const Value* input;
  /// The layer with its input channels in place of its output channels.
  Layer side;
  ChannelMap map;
  /// What the shift adds to each output channel.
  std::vector<double> bias;
};

/// Only a `BatchNormalization`, or the preparation of an input of the model. Anywhere else, a last
/// factor may belong to a spelled-out norm or activation that is still to be recognised.
std::optional<InputStep> read_input_step(Analysis& analysis, const Layer& layer);

}  // namespace graft::cleanup
