#include "surgeons/precision/name_patterns.h"

namespace graft::precision {
namespace {

bool fits_pattern(std::string_view pattern, std::string_view name) {
  size_t star = pattern.find('*');
  if (star == std::string_view::npos) return pattern == name;
  if (!name.starts_with(pattern.substr(0, star))) return false;
  name.remove_prefix(star);
  pattern.remove_prefix(star + 1);
  // Taking each piece at its first place leaves the most room for the others.
  while ((star = pattern.find('*')) != std::string_view::npos) {
    const size_t found = name.find(pattern.substr(0, star));
    if (found == std::string_view::npos) return false;
    name.remove_prefix(found + star);
    pattern.remove_prefix(star + 1);
  }
  return name.ends_with(pattern);
}

}  // namespace

NamePatterns::NamePatterns(const std::vector<std::string>* patterns) {
  if (patterns) patterns_ = *patterns;
  has_matched_.resize(patterns_.size());
}

bool NamePatterns::match(std::string_view name) {
  bool any = false;
  for (size_t i = 0; i < patterns_.size() && !name.empty(); ++i)
    if (fits_pattern(patterns_[i], name)) any = has_matched_[i] = true;
  return any;
}

std::vector<std::string> NamePatterns::unmatched() const {
  std::vector<std::string> left;
  for (size_t i = 0; i < patterns_.size(); ++i)
    if (!has_matched_[i]) left.push_back(patterns_[i]);
  return left;
}

}  // namespace graft::precision
