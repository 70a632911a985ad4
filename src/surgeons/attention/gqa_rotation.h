#pragma once

#include "graft/edit.h"
#include "recognition/attention.h"

namespace graft::surgeons {

struct RotationChoices {
  /// The provider's kernel can rotate.
  bool is_possible;
  /// An input that gives the positions may be assumed to count up from the number of past tokens.
  bool assumes_positions;
  /// Angles that are computed for each token may be computed for all keys instead.
  bool builds_tables;
  /// False for a layer that borrows its keys, which are rotated already.
  bool has_keys;
};

/// Moves the rotation of the queries and keys into the GroupQueryAttention that is to have these
/// inputs and attributes, if it can. The kernel rotates by each token's place in the cache.
void take_in_rotation(Edit& edit, const Attention& attention, const RotationChoices& choices,
                      Inputs& inputs, Attributes& attributes);

}  // namespace graft::surgeons
