#pragma once

#include <unordered_set>

#include "graft/surgeon.h"
#include "surgeons/lowering/function_calls.h"

namespace graft::lowering {

struct Inlined {
  size_t calls = 0;
  /// The nodes that came out of bodies.
  std::unordered_set<const Node*> nodes;
  /// Those of them that lost an input which their call omitted.
  std::vector<const Node*> deprived;
};

/// Replaces every call in the main graph and under it by its body. Throws `Error` if it cannot.
Inlined inline_calls(Rewriter& rewriter, FunctionCalls& calls);

}  // namespace graft::lowering
