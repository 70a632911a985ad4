#pragma once

#include <vector>

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

/// Adds the remarks that are not exact to the model's `graft.assumptions` metadata: a JSON list of
/// objects with `surgeon`, `fidelity`, `code` and `message`. Earlier entries stay.
void record_assumptions(Model& model, const std::vector<SurgeonReport>& surgeons);

/// Those entries, as the remarks of one report for each.
std::vector<SurgeonReport> recorded_assumptions(const Model& model);

}  // namespace graft
