#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace graft::weights {

struct Choice {
  /// Beyond those of the first choice, which has none.
  uint64_t bytes;
  double loss;
};

/// Picks one choice from each list, so that the sum of their losses is least and that of their
/// bytes is at most `budget`. Bytes are counted in steps of a 65,536th of the budget, rounded up.
std::vector<size_t> pick_within(const std::vector<std::vector<Choice>>& lists, uint64_t budget);

}  // namespace graft::weights
