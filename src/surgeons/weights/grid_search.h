#pragma once

#include <span>

#include "tensor/row_rounder.h"

namespace graft::weights {

/// What calibration knows of a column before any is rounded.
struct ColumnStake {
  /// Of a squared error that no later column makes up for.
  float cost;
  /// From 1, if it is rounded as it is, to 0, if earlier columns' errors move it by whole steps.
  float steadiness;
};

/// The grid near `usual` on which the block's expected cost is least.
RowRounder::Grid best_grid(const BlockFormat& format, std::span<const float> numbers,
                           std::span<const ColumnStake> stakes, RowRounder::Grid usual);

}  // namespace graft::weights
