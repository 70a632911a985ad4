#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "analysis/analysis.h"
#include "measure/worker.h"

namespace graft::measure {

/// Runs the model in float32, a stage at a time, on the inputs in these .npz files. For each float
/// value of the main graph that depends on them, gives the largest finite magnitude that it took.
std::unordered_map<const Value*, double> largest_magnitudes(Analysis& analysis,
                                                            const std::vector<std::string>& feeds,
                                                            const Progress& progress);

}  // namespace graft::measure
