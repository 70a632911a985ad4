#pragma once

#include "graft/error.h"
#include "graft/text.h"

namespace graft {

/// How many graphs may be nested in one another, below the main graph or a function body.
/// Protobuf stops at 100 levels of messages, and a graph takes three, so no runtime reads more.
inline constexpr size_t kDeepestNesting = 30;

[[noreturn]] inline void refuse_deep_nesting() {
  throw Error(text("its graphs are nested more than {} deep", kDeepestNesting),
              "that is the limit, and about all that protobuf lets a runtime read");
}

}  // namespace graft
