#pragma once

#include "graft/surgeon.h"

namespace graft::cleanup {

/// Makes one `Slice` of `node` and the one before it, if their bounds are constants that compose.
bool merge_slices(Rewriter& rewriter, const Node& node);

}  // namespace graft::cleanup
