#pragma once

#include "graft/model.h"

namespace graft {

/// Throws if a local function is defined twice, or calls itself directly or through others.
void check_function_calls(const Model& model);

}  // namespace graft
