#pragma once

#include <string>
#include <vector>

#include "graft/apply.h"
#include "graft/surgeon.h"

namespace graft {

struct Target;

/// A request with every name and option checked, before any model is read.
struct Plan {
  struct Step {
    const Surgeon* surgeon;
    Options options;
  };

  const Target* target = nullptr;
  std::vector<Step> steps;
};

/// Throws `UsageError`.
Plan make_plan(const ApplyOptions& options);

ModelReport run_plan(const Plan& plan, Model& model, const ApplyOptions& options);

}  // namespace graft
