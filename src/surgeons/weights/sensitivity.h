#pragma once

#include <functional>
#include <string>
#include <vector>

#include "surgeons/weights/places.h"
#include "tensor/block_matrix.h"

namespace graft::weights {

/// Finds the weights that lose most by a coarse format.
struct Sensitivity {
  /// For each weight in that form, the divergence of the model's output.
  using Probe = std::function<std::vector<double>(const std::vector<const BlockMatrix*>&)>;

  static std::vector<std::string> measures();

  /// Adds `Place::sensitive` to the weights of products, from the most sensitive on, until they
  /// hold `share` of the numbers. The Q, K and V of an attention go together.
  void mark(const std::vector<Weight>& weights, std::vector<std::vector<Places>>& places) const;

  /// One of `measures`.
  std::string measure;
  double share;
  BlockFormat coarse;
  /// What a relative measure compares with.
  BlockFormat fine;
  Probe probe;
};

}  // namespace graft::weights
