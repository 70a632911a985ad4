#include "surgeons/precision/name_patterns.h"

#include "base/strings.h"

namespace graft::precision {

NamePatterns::NamePatterns(const std::vector<std::string>* patterns) {
  if (patterns) patterns_ = *patterns;
  has_matched_.resize(patterns_.size());
}

bool NamePatterns::match(std::string_view name) {
  bool any = false;
  for (size_t i = 0; i < patterns_.size() && !name.empty(); ++i)
    if (matches_wildcards(patterns_[i], name)) any = has_matched_[i] = true;
  return any;
}

std::vector<std::string> NamePatterns::unmatched() const {
  std::vector<std::string> left;
  for (size_t i = 0; i < patterns_.size(); ++i)
    if (!has_matched_[i]) left.push_back(patterns_[i]);
  return left;
}

}  // namespace graft::precision
