#pragma once

#include "analysis/analysis.h"

namespace graft {

/// The layer or RMS norm that gives `value`, if it treats each vector on the last axis alike.
const Node* norm_of_last_axis(Analysis& analysis, const Value* value);

}  // namespace graft
