#pragma once

#include "graft/model.h"
#include "graft/outcome.h"

namespace graft {

/// Declines if an on-or-off attribute anywhere in the model is neither 0 nor 1. Some runtimes take
/// that for on and others for off, so no shape or value after that node can be proved.
Outcome check_flags(const Model& model);
Outcome check_flags(const Node& node);

}  // namespace graft
