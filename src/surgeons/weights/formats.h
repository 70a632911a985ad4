#pragma once

#include <vector>

#include "surgeons/weights/weight.h"
#include "tensor/row_rounder.h"

namespace graft::weights {

/// The format of a weight where no size is set. Declines as "shape-mismatch" or "no-gain".
Outcome choose_format(const Weight& weight, const Settings& settings, BlockFormat& format);

/// The formats that a budget picks from, the smallest first. Each is more exact than the last.
std::vector<BlockFormat> formats_to_try(const Weight& weight, const Settings& settings,
                                        const BlockFormat& usual);

uint64_t bytes_of(const Weight& weight, const BlockFormat& format);

}  // namespace graft::weights
