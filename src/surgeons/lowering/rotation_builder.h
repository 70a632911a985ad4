#pragma once

#include "surgeons/lowering/lowering.h"

// Rotary position embedding, as every operator that has it is lowered to it.
namespace graft::lowering {

struct Rotation {
  /// Tables of [positions, R/2], or without `positions` the rows themselves: [B, S, R/2].
  const Value* cos;
  const Value* sin;
  /// [B, S].
  const Value* positions;
  bool interleaved;
  /// Whether R may be less than a head, whose remainder then stays as it is.
  bool partial;
};

/// Reads the standard operator that is lowered. `heads` stays 0 for an input of rank 4.
Outcome read_standard_rotation(Match& m, Edit& edit, Rotation& rotation, int64_t& heads);

/// Rotates [B, N, S, D] or, given a number of heads, [B, S, N*D].
const Value* rotate(Edit& edit, const Value* x, int64_t heads, const Rotation& rotation,
                    Vocabulary vocabulary);

}  // namespace graft::lowering
