#pragma once

#include <string_view>

namespace graft {

/// A list of surgeons that a profile or a flag brings in, under the name that reports give it.
struct Stage {
  /// Empty for the target's own list.
  std::string_view name;
  std::string_view surgeons;
  /// Each makes work for the others, so the list is repeated until none has any left.
  bool repeats = false;
};

}  // namespace graft
