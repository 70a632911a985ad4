#include "surgeons/weights/knapsack.h"

#include <limits>

namespace graft::weights {

std::vector<size_t> pick_within(const std::vector<std::vector<Choice>>& lists, uint64_t budget) {
  constexpr uint64_t kSteps = 1 << 16;
  const uint64_t step = budget / kSteps + 1, room = budget / step;
  const auto steps_of = [&](const Choice& choice) { return (choice.bytes + step - 1) / step; };

  // For each amount of room: the least loss of the lists so far, and the pick that gives it.
  std::vector<double> least(room + 1);
  std::vector<std::vector<uint8_t>> best;
  for (const std::vector<Choice>& list : lists) {
    std::vector<double> next(room + 1, std::numeric_limits<double>::infinity());
    std::vector<uint8_t>& picks = best.emplace_back(room + 1);
    for (size_t pick = 0; pick < list.size(); ++pick) {
      const uint64_t size = steps_of(list[pick]);
      for (uint64_t used = size; used <= room; ++used) {
        const double loss = least[used - size] + list[pick].loss;
        if (loss >= next[used]) continue;
        next[used] = loss;
        picks[used] = static_cast<uint8_t>(pick);
      }
    }
    least = std::move(next);
  }

  std::vector<size_t> picked(lists.size());
  uint64_t left = room;
  for (size_t i = lists.size(); i-- > 0;) {
    picked[i] = best[i][left];
    left -= steps_of(lists[i][picked[i]]);
  }
  return picked;
}

}  // namespace graft::weights
