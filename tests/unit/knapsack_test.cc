#include "surgeons/weights/knapsack.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace graft::weights {
namespace {

double least_loss(const std::vector<std::vector<Choice>>& lists, size_t from, uint64_t budget) {
  if (from == lists.size()) return 0;
  double least = HUGE_VAL;
  for (const auto& [bytes, loss] : lists[from])
    if (bytes <= budget)
      least = std::min(least, loss + least_loss(lists, from + 1, budget - bytes));
  return least;
}

TEST(Knapsack, FindsWhatTryingEverythingFinds) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): repeatable.
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<std::vector<Choice>> lists(6);
    for (std::vector<Choice>& list : lists)
      for (size_t count = 1 + random() % 4; list.size() < count;)
        list.push_back({list.empty() ? 0 : random() % 500, static_cast<double>(random() % 100)});
    const uint64_t budget = random() % 1500;
    const std::vector<size_t> picks = pick_within(lists, budget);
    Choice total{};
    for (size_t i = 0; i < lists.size(); ++i)
      total = {total.bytes + lists[i][picks[i]].bytes, total.loss + lists[i][picks[i]].loss};
    EXPECT_LE(total.bytes, budget);
    EXPECT_EQ(total.loss, least_loss(lists, 0, budget));
  }
}

TEST(Knapsack, KeepsToALargeBudget) {
  const std::vector<Choice> list = {{0, 1}, {1'000'000'001, 0}};
  EXPECT_EQ(pick_within({list, list}, 2'000'000'001), (std::vector<size_t>{1, 0}));
}

}  // namespace
}  // namespace graft::weights
