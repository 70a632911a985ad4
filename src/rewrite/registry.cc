#include <algorithm>

#include "base/strings.h"
#include "graft/surgeon.h"

namespace graft {
namespace {

bool answers_to(const Surgeon& surgeon, std::string_view name) {
  const auto matches = [&](const std::string& own) { return equal_ignoring_case(own, name); };
  return matches(surgeon.name) || std::ranges::any_of(surgeon.aliases, matches);
}

}  // namespace

void Registry::add(Surgeon surgeon) {
  for (const Surgeon& other : surgeons_) {
    const auto taken = [&](const std::string& name) { return answers_to(other, name); };
    if (taken(surgeon.name) || std::ranges::any_of(surgeon.aliases, taken))
      throw UsageError(
          text("the surgeon {} has a name that {} already has", quote(surgeon.name), other.name));
  }
  surgeons_.push_back(std::move(surgeon));
}

const Surgeon& Registry::find(std::string_view name) const {
  std::vector<std::string> names;
  for (const Surgeon& surgeon : surgeons_) {
    if (answers_to(surgeon, name)) return surgeon;
    names.push_back(surgeon.name);
  }
  throw UsageError(text("there is no surgeon {}", quote(name)), suggest(name, names));
}

}  // namespace graft
