#pragma once

#include "analysis/analysis.h"
#include "graft/outcome.h"

namespace graft {

/// Declines if an on-or-off attribute anywhere in the model is neither 0 nor 1. Some runtimes take
/// that for on and others for off, so no shape or value after that node can be proved.
const Outcome& check_flags(Analysis& analysis);

}  // namespace graft
