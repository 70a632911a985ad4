#pragma once

#include <vector>

#include "olive/passes.h"
#include "olive/workflow.h"

namespace graft {

/// Throws `Error` with each of the passes, and of their alternatives, that graft cannot do.
void refuse_foreign_passes(const std::vector<Field>& passes);

/// Reads the passes of one build, in their order. `context` is not used before.
Workflow::Build read_pipeline(const std::vector<Field>& passes, PassContext& context,
                              std::vector<std::string>& warnings);

/// A bare list of surgeries.
Workflow::Pass read_surgeries(const Field& list);

}  // namespace graft
