#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace graft::cleanup {

/// Puts `count` items on two sides, so that as few of the groups as possible have items on both.
/// Item 0 is on the side `true`, which is kept as small as it can be, and item 1 on the other. Null
/// unless fewer than `bound` groups are split.
std::optional<std::vector<bool>> split_fewest(size_t count,
                                              const std::vector<std::vector<size_t>>& groups,
                                              size_t bound);

}  // namespace graft::cleanup
