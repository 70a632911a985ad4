#pragma once

#include <optional>

#include "analysis/analysis.h"

namespace graft {

/// A `RotaryEmbedding` of either domain whose angles are rows of a table.
struct TableRotation {
  const Value* input;
  /// [positions, width / 2]
  const Value* cos;
  const Value* sin;
  const Value* positions;
  bool interleaved;
  int64_t width;

  friend bool operator==(const TableRotation&, const TableRotation&) = default;
};

/// If `value` is a rotation of `heads` merged heads of that size.
const Node* rotation_of_merged_heads(Analysis& analysis, const Value* value, int64_t heads,
                                     int64_t size);
/// Whether one node could rotate the heads of both.
bool rotate_alike(const Node& a, const Node& b);
std::optional<TableRotation> read_table_rotation(Analysis& analysis, const Node& rotation,
                                                 int64_t size);

}  // namespace graft
