#pragma once

#include <string>

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

class Registry;
struct Target;

/// The commonest reason why a surgeon declined, with one site as its example. There must be one.
std::string describe_declines(const SurgeonReport& report);

/// Warns where a profile missed its aim: it left attentions unfused, or left what the target lacks.
/// `registry` has the surgeons that the report names.
void warn_of_shortfalls(const Target& target, const Registry& registry, const Model& model,
                        ModelReport& report);

}  // namespace graft
