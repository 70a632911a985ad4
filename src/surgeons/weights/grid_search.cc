#include "surgeons/weights/grid_search.h"

#include <Eigen/Core>
#include <algorithm>

namespace graft::weights {
namespace {

// Each step is tried with the two zero points that come nearest to centring the block.
constexpr int kSteps = 24;
constexpr float kLeastFactor = 0.8F, kFactorGap = 0.0125F;
using Steps = Eigen::Array<float, kSteps, 1>;
using Trials = Eigen::Array<float, 2 * kSteps, 1>;

// Unlike rint, this is vectorised on every processor. It holds below 2^22.
template <class Numbers>
auto nearest_whole(const Numbers& numbers) {
  constexpr float kNoFraction = 1.5F * (1 << 23);
  return (numbers + kNoFraction) - kNoFraction;
}

}  // namespace

RowRounder::Grid best_grid(const BlockFormat& format, std::span<const float> numbers,
                           std::span<const ColumnStake> stakes, RowRounder::Grid usual) {
  const auto highest = static_cast<float>(format.highest_code());
  const Steps some = Steps::LinSpaced(kLeastFactor, kLeastFactor + kFactorGap * (kSteps - 1));
  const Trials factors = some.replicate<2, 1>(), inverses = factors.inverse();
  Trials zeros = Trials::Constant(static_cast<float>(usual.zero));
  if (!format.symmetric) {
    const auto [least, most] = std::ranges::minmax(numbers);
    const Steps centred = highest / 2 - (least / usual.step + most / usual.step) / 2 / some;
    zeros << nearest_whole(centred - 0.5F), nearest_whole(centred - 0.5F) + 1;
    zeros = zeros.max(0).min(highest);
  }

  // A number that will be moved is as likely to land anywhere within a step.
  constexpr float kMeanSquare = 1.0F / 12;
  Trials costs = Trials::Zero();
  for (size_t i = 0; i < numbers.size(); ++i) {
    const Trials place = numbers[i] / usual.step * inverses + zeros;
    const Trials inside = place.max(0).min(highest);
    const auto [cost, steadiness] = stakes[i];
    costs += cost * ((place - inside).square() + (1 - steadiness) * kMeanSquare +
                     steadiness * (inside - nearest_whole(inside)).square());
  }
  Eigen::Index best = 0;
  (costs * factors.square()).minCoeff(&best);
  return {usual.step * factors[best], static_cast<int>(zeros[best])};
}

}  // namespace graft::weights
