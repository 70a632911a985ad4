#pragma once

#include <optional>
#include <vector>

#include "recognition/formula.h"

namespace graft {

/// Arithmetic of the form `(x - mean) / sqrt(variance + epsilon) * scale + bias`, where the
/// variance is the mean square of the numerator. Its axes and types are not checked.
struct SpelledNorm {
  /// One of the values at which the norm could be said to end.
  struct Ending {
    const Value* result;
    Formula formula;
    /// Either may be null.
    const Value* scale;
    const Value* bias;
    /// A number by which the scale is to be multiplied.
    double gain = 1;
  };
  /// How the divisor is kept from 0. The last two only come near to the first.
  enum class Guard : uint8_t { added_to_variance, added_to_root, floor };

  const Value* x = nullptr;
  /// The reduction of `x` itself. Null for an RMS norm.
  const Node* mean = nullptr;
  /// The reduction of squares.
  const Node* variance = nullptr;
  /// The nodes and numbers, beside those two, that lead from `x` to the guarded divisor.
  Formula steps = {};
  Guard guard = Guard::added_to_variance;
  /// In the units of the variance. NaN if it is not one constant.
  double epsilon = 0;
  /// In the graph's order. Empty if the root of the variance does not divide `x`.
  std::vector<Ending> endings = {};
};

/// The operators that can compute a variance.
std::vector<OpId> variance_operators();

/// The axes that one of those reduces, if they are known.
std::optional<std::vector<size_t>> axes_reduced_by(Analysis& analysis, const Node& reduction);

/// Its result with those axes as 1, which a reshape may have put back. Null if there is none.
const Value* with_axes_kept(Analysis& analysis, const Node& reduction);

/// The norm whose variance this node computes, if any.
std::optional<SpelledNorm> find_spelled_norm(Analysis& analysis, const Node& variance);

}  // namespace graft
