#pragma once

#include <string>
#include <vector>

#include "pipeline/plan.h"

// The surgeons behind `--opset`, `graft simplify` and `graft extract`.
namespace graft {

/// Puts the conversion that `options.opset` asks for, if any, into each output of a plan that is
/// otherwise complete. Throws `UsageError`.
void add_opset_conversion(const ApplyOptions& options, Plan& plan);

/// What `graft simplify` runs.
SurgeonRequest request_to_simplify();

/// What `graft extract` runs.
SurgeonRequest request_to_extract(const std::vector<std::string>& inputs,
                                  const std::vector<std::string>& outputs);

}  // namespace graft
