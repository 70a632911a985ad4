#pragma once

#include <string_view>
#include <vector>

#include "analysis/analysis.h"
#include "graft/outcome.h"

namespace graft {

/// An edit, as far as it matters to where the work is done.
struct Substitution {
  const Node& root;
  std::vector<const Node*> added;
  /// Nodes that are changed in place, as they are now.
  std::vector<const Node*> amended;
  Inputs replaced;
  Inputs replacements;
};

/// Declines as "no-kernel" if the provider would do worse with the new nodes than with the old:
/// leave work to the CPU, stop with an error, or miscompute.
Outcome check_placement(std::string_view provider, Analysis& analysis, const Substitution& edit);

}  // namespace graft
