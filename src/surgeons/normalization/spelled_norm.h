#pragma once

#include <optional>
#include <vector>

#include "recognition/formula.h"

namespace graft {

/// Arithmetic of the form `(x - mean) / sqrt(variance + epsilon) * scale + bias`, where the
/// variance is a `ReduceMean` of the square of the numerator. Its axes and types are not checked.
struct SpelledNorm {
  /// One of the values at which the norm could be said to end.
  struct Ending {
    const Value* result;
    Formula formula;
    /// Either may be null.
    const Value* scale;
    const Value* bias;
  };

  const Value* x = nullptr;
  /// Null for an RMS norm.
  const Node* mean = nullptr;
  const Node* variance = nullptr;
  /// The input of `variance`, in terms of `x` and the mean.
  Formula square = {};
  /// The variance plus epsilon, in terms of the variance.
  Formula padded = {};
  /// In the graph's order, and never empty.
  std::vector<Ending> endings = {};
};

/// The norm whose variance this node computes, if any.
std::optional<SpelledNorm> find_spelled_norm(Analysis& analysis, const Node& variance);

}  // namespace graft
