#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace graft::precision {

/// Names that the user gave, in which `*` stands for any text.
class NamePatterns {
 public:
  /// Null is no names.
  explicit NamePatterns(const std::vector<std::string>* patterns);

  bool match(std::string_view name);
  /// Those that have matched nothing so far.
  std::vector<std::string> unmatched() const;

 private:
  std::vector<std::string> patterns_;
  std::vector<bool> has_matched_;
};

}  // namespace graft::precision
