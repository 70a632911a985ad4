#pragma once

#include "graft/node.h"

namespace graft {

/// Whether two runs on the same inputs may differ, so that it can be neither folded nor shared.
inline bool may_be_random(OpId op) {
  return op.type.starts_with("Random") || op == "Bernoulli" || op == "Multinomial" ||
         op == "Dropout";
}

}  // namespace graft
