#pragma once

#include "analysis/analysis.h"

namespace graft {

/// How low the elements of an additive mask can be, if the model's inputs are finite.
struct MaskRange {
  /// No finite element is lower. It is 0 at most.
  double lowest = 0;
  bool may_be_infinite = false;
  /// Some elements are those of an input.
  bool passes_input_on = false;

  /// Whether minus infinity can be raised to the lowest finite number, and still be told from the
  /// other elements.
  bool has_room_below(DType dtype) const;
};

MaskRange range_of_mask(Analysis& analysis, const Value* mask);

}  // namespace graft
