#pragma once

#include <optional>

#include "graft/outcome.h"
#include "recognition/heads.h"

namespace graft {

/// Where a rotation's cosines or sines are: a tensor whose other axes all have size 1.
struct Angles {
  const Value* value = nullptr;
  std::optional<size_t> batch_axis;
  std::optional<size_t> token_axis;
  /// Pair `j` uses column `j * column_step` of the last axis.
  int64_t column_step = 1;
};

/// Each pair (a, b) of a head's elements becomes (a cos - b sin, b cos + a sin).
struct Rotation {
  /// By head or by token, like `output`.
  Heads input;
  const Value* output = nullptr;
  /// How many of the leading elements of each head turn.
  int64_t width = 0;
  /// Pairs are neighbours, where otherwise they are half the width apart.
  bool interleaved = false;
  Angles cos;
  Angles sin;
};

/// Proves that a rank-4 value is a rotation, by working out its two elements of a symbolic pair
/// as sums of products. Declines as "not-a-rotation" or "unproven".
Outcome read_rotation(Analysis& analysis, const Value* value, Rotation& rotation);

/// If the input is the front of wider heads whose rest is joined on afterwards, takes that in too.
bool widen_to_whole_heads(Analysis& analysis, Rotation& rotation);

}  // namespace graft
