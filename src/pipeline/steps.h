#pragma once

#include <functional>
#include <string_view>

#include "pipeline/plan.h"
#include "pipeline/stage.h"

// What the plans of flags and of configs are both made of.
namespace graft {

Step step_of(const Surgeon& surgeon, const OptionTexts& options);

/// The caller's padding yields to one that the user gave the surgeon, but not to a profile's.
Step padded_step(SurgeonRequest request, const ApplyOptions& options, bool is_users);

void add_stage(StepGroup& group, const Stage& stage, const ApplyOptions& options,
               std::string_view provider = {});

/// Adds the target's stages, and calls `add_precision` at its place among them. `target` may be
/// null.
void add_profile(StepGroup& group, const Target* target, const ApplyOptions& options,
                 const std::function<void()>& add_precision);

}  // namespace graft
