#pragma once

#include <optional>

#include "pipeline/plan.h"
#include "pipeline/profiles.h"

// CUDA reads quantised weights in a layout of its own, and a model need not say which one it has.
// A package does, by the provider in its config.
namespace graft {

/// What has to run before the profile, if anything. Throws `Error` if the weights are of no use to
/// the target.
std::optional<StepGroup> steps_for_layout(const Model& model, bool was_for_cuda,
                                          const Target& target, const ApplyOptions& options);

}  // namespace graft
