#pragma once

#include "surgeons/lowering/lowering.h"

namespace graft::lowering {

/// A layer or RMS norm, in whichever operator it came.
struct Norm {
  /// For a skip norm, the sum.
  const Value* x;
  const Value* gamma;
  const Value* beta;
  /// Of `x`, and of `gamma` and the result.
  DType dtype;
  DType result_dtype;
  int64_t axis;
  float epsilon;
  bool subtracts_mean;
};

/// Reads the node that is lowered, and stages the sum of a skip norm.
Outcome read_norm(Match& m, Edit& edit, Norm& norm);

/// In primitives: the result, the mean and the inverse deviation.
Inputs spell_out_norm(Edit& edit, const Norm& norm);
/// Null if the opset has no operator that runtimes compute this norm with.
const Value* norm_as_one_operator(Edit& edit, const Norm& norm);
/// Its result, by one standard operator if the opset has one.
const Value* normalized(Edit& edit, const Norm& norm);

}  // namespace graft::lowering
