#pragma once

#include "rewrite/raising.h"
#include "surgeons/normalization/spelled_norm.h"

// What the surgeons share that turn a spelled-out norm into one operator.
namespace graft::surgeons {

/// It keeps its axes, which are the last `count`. The operators normalize those together.
Outcome prove_trailing_axes(Match& m, const Node& reduction, size_t& count);

/// The sizes of the last axes, over which both the mean and the variance are taken.
Outcome prove_normalized_shape(Match& m, const SpelledNorm& norm, Shape& normalized);

raising::Region region_of(const SpelledNorm& norm, const SpelledNorm::Ending& ending);

/// An operator with that `epsilon` can stand for the norm, as far as the ending.
Outcome prove_fusible(Match& m, const SpelledNorm& norm, const SpelledNorm::Ending& ending,
                      float& epsilon);

/// Records what it rests on if the norm does not add its epsilon to the variance.
void assume_epsilon_is_lost(Edit& edit, const SpelledNorm& norm);

/// Stages a scale or a bias in the shape and the type that an operator wants.
class NormParameters {
 public:
  /// The graph has them in the shape `spelled`, behind any ones. The operator takes `stored`.
  NormParameters(Match& m, Edit& edit, const Value* x, Shape spelled, Shape stored, DType dtype)
      : m_(m),
        edit_(edit),
        x_(x),
        spelled_(std::move(spelled)),
        stored_(std::move(stored)),
        dtype_(dtype) {}

  /// `given` times `factor`, or else `factor` in each place.
  Outcome stage(const Value* given, double factor, const Value*& staged) const;

 private:
  Outcome stage_filled(double number, const Value*& staged) const;

  Match& m_;
  Edit& edit_;
  const Value* x_;
  Shape spelled_;
  Shape stored_;
  DType dtype_;
};

}  // namespace graft::surgeons
