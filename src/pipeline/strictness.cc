#include "pipeline/strictness.h"

#include <algorithm>

#include "pipeline/profiles.h"
#include "pipeline/shortfalls.h"

namespace graft {

void Strictness::count(const Step& step, const SurgeonReport& report) {
  auto tally = std::ranges::find(tallies_, &step, &Tally::step);
  if (tally == tallies_.end()) tally = tallies_.insert(tally, {&step, step.required_by});
  tally->applied += report.applied;
  if (tally->first_decline.empty() && !report.declines.empty())
    tally->first_decline = describe_declines(report);
}

void Strictness::enforce_recipe() const {
  for (const Tally& tally : tallies_)
    if (!tally.required_by.empty() && tally.applied == 0 && !tally.first_decline.empty())
      throw Error(text("{} cannot be honoured for this model", tally.required_by),
                  tally.first_decline);
}

void Strictness::enforce(const Target* target) const {
  const auto refuse = [](const std::string& what, const std::string& decline) {
    return Error(text("{} changed nothing, and --strict forbids that", what),
                 decline.empty() ? "nothing in the model matches it" : decline);
  };
  // A profile lists what may help, so it is enough that one of its steps does.
  std::optional<Tally> profile;
  for (const Tally& tally : tallies_) {
    if (tally.step->origin == Step::Origin::request && tally.applied == 0)
      throw refuse(tally.step->surgeon->name, tally.first_decline);
    if (tally.step->origin != Step::Origin::profile) continue;
    if (!profile) profile = Tally{tally.step};
    profile->applied += tally.applied;
    if (profile->first_decline.empty()) profile->first_decline = tally.first_decline;
  }
  if (profile && profile->applied == 0)
    throw refuse(text("the {} profile", target->provider), profile->first_decline);
}

}  // namespace graft
