#pragma once

#include <optional>
#include <vector>

#include "graft/surgeon.h"

namespace graft::surgeons {

/// A group norm as torch exports it: an `InstanceNormalization` between a reshape into groups of
/// channels and one back, with any scale and bias for each channel behind it.
struct GroupedNorm {
  /// [batch, channels, ...]
  const Value* x;
  const Value* result;
  int64_t groups;
  float epsilon;
  /// For each channel, with those of the groups worked in.
  std::vector<double> scale;
  std::vector<double> bias;

  int64_t channels() const { return std::ssize(scale); }
  /// `x`, and the scale and the bias in that type.
  Inputs operands(Edit& edit, DType parameter_type) const;
};

/// Whether the node reads a reshaped tensor, and its result is reshaped.
bool stands_between_reshapes(const Node& instance_norm);

/// Without those reshapes, each channel is a group. Declines as "not-constant", "shape-mismatch",
/// "dtype" or "unproven".
Outcome read_grouped_norm(Analysis& analysis, const Node& instance_norm, GroupedNorm& norm);

}  // namespace graft::surgeons
