#pragma once

#include <string>

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

struct Target;

/// The commonest reason why a surgeon declined, with one site as its example. There must be one.
std::string describe_declines(const SurgeonReport& report);

/// Warns where a profile missed its aim: it fused no attention, or left what the target lacks.
void warn_of_shortfalls(const Target& target, const Model& model, ModelReport& report);

}  // namespace graft
