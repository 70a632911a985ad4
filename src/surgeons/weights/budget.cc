#include "surgeons/weights/budget.h"

#include <map>
#include <tuple>

#include "base/strings.h"
#include "surgeons/weights/formats.h"
#include "surgeons/weights/knapsack.h"

namespace graft::weights {
namespace {

// For what later surgeons add, and for how they move the gaps between tensors.
uint64_t reserve_for(uint64_t size) { return 4096 + size / 1000; }

// Rounded up, so that it can be given back as the limit.
std::string at_least(uint64_t bytes) {
  uint64_t unit = 1;
  while (bytes / unit >= 1000) unit *= 10;
  return format_bytes((bytes + unit - 1) / unit * unit);
}

double squared_error_of(const Rounded& rounded) {
  const double error = rounded.output_error ? *rounded.output_error : rounded.matrix.error();
  return error * error;
}

}  // namespace

Budget::Budget(const Settings& settings, const std::vector<Weight>& weights,
               const std::vector<BlockFormat>& usual, SizeWith size_with)
    : weights_(weights), size_with_(std::move(size_with)) {
  for (size_t i = 0; i < weights.size(); ++i)
    formats_.push_back(Calibration::can_probe(weights[i])
                           ? formats_to_try(weights[i], settings, usual[i])
                           : std::vector{usual[i]});
  least_ = size_with_(formats_at(std::vector<size_t>(weights.size())));
  const uint64_t limit = settings.max_size.value_or(0), reserve = reserve_for(least_);
  if (least_ + reserve > limit)
    throw Error(text("the model does not fit in {}: the smallest possible size is {}",
                     format_bytes(limit), at_least(least_ + reserve)),
                "give --max_size at least that");
  most_ = limit - reserve;
}

std::vector<BlockFormat> Budget::formats_at(const std::vector<size_t>& picks) const {
  std::vector<BlockFormat> formats;
  for (size_t i = 0; i < picks.size(); ++i) formats.push_back(formats_[i][picks[i]]);
  return formats;
}

// The experts of a layer can be fused only if they have one format.
std::vector<std::vector<size_t>> Budget::alike_weights() const {
  std::vector<std::vector<size_t>> groups;
  std::map<std::tuple<size_t, int64_t, std::vector<BlockFormat>>, size_t> known;
  for (size_t i = 0; i < weights_.size(); ++i) {
    const Weight& weight = weights_[i];
    size_t group = groups.size();
    if (weight.routers_before > 0)
      group = known.try_emplace({weight.routers_before, weight.matrix.size(), formats_[i]}, group)
                  .first->second;
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(i);
  }
  return groups;
}

std::vector<Rounded> Budget::spend(Calibration& calibration) const {
  const std::vector<std::vector<Rounded>> forms = calibration.round(formats_);
  // The coarsest form is probed. The loss of the others is in proportion to their squared errors.
  std::vector<const BlockMatrix*> probed;
  for (const std::vector<Rounded>& each : forms) probed.push_back(&each.front().matrix);
  const std::vector<double> losses = calibration.losses_with(probed);

  const std::vector<std::vector<size_t>> groups = alike_weights();
  std::vector<std::vector<Choice>> lists;
  for (const std::vector<size_t>& group : groups) {
    std::vector<Choice>& list = lists.emplace_back(forms[group.front()].size());
    for (const size_t i : group) {
      const double coarsest = squared_error_of(forms[i].front());
      for (size_t form = 0; form < list.size(); ++form) {
        list[form].bytes += forms[i][form].matrix.byte_size() - probed[i]->byte_size();
        if (coarsest > 0)
          list[form].loss += losses[i] * squared_error_of(forms[i][form]) / coarsest;
      }
    }
  }

  // Tensors start at round offsets, so the size is known only for a whole choice.
  std::vector<size_t> picks(weights_.size());
  for (uint64_t spare = most_ - least_;;) {
    const std::vector<size_t> picked = pick_within(lists, spare);
    for (size_t group = 0; group < groups.size(); ++group)
      for (const size_t i : groups[group]) picks[i] = picked[group];
    const uint64_t size = size_with_(formats_at(picks));
    if (size <= most_) break;
    spare -= std::min(spare, std::max(size - most_, spare / 1000));
  }
  std::vector<Rounded> chosen;
  for (size_t i = 0; i < picks.size(); ++i) chosen.push_back(forms[i][picks[i]]);
  return chosen;
}

}  // namespace graft::weights
