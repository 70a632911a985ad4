#pragma once

#include "graft/dtype.h"

namespace graft {

/// Whether a cast from `narrow` to `wide` can always be undone.
bool holds_every_value(DType wide, DType narrow);

}  // namespace graft
