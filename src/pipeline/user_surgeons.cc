#include "pipeline/user_surgeons.h"

#include <algorithm>

#include "base/strings.h"

namespace graft {

void UserSurgeons::add(std::vector<Surgeon> surgeons, const std::string& origin) {
  if (!registry_) registry_ = Registry::builtin();
  for (Surgeon& surgeon : surgeons) {
    added_.push_back({surgeon.name});
    try {
      registry_->add(std::move(surgeon));
    } catch (const UsageError& error) {
      throw UsageError(text("{}: {}", origin, error.what()), "give the rule another name");
    }
  }
}

void UserSurgeons::offer(ApplyOptions& options) const {
  if (added_.empty()) return;
  options.registry = &*registry_;
  if (!options.execution_provider.empty())
    throw UsageError("a provider's profile does not run your own rules",
                     "apply the rules first, and the profile to their result");
  if (!options.config.empty() || !options.config_json.empty()) return;
  if (options.surgeons.empty()) options.surgeons = added_;

  std::vector<std::string> names;
  for (const SurgeonRequest& own : added_) {
    for (const SurgeonRequest& request : options.surgeons)
      if (&registry_->find(request.name) == &registry_->find(own.name)) return;
    names.push_back(own.name);
  }
  throw UsageError("the list of surgeons names none of those that the rules define",
                   "add " + join(names, " or "));
}

}  // namespace graft
