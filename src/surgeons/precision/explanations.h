#pragma once

#include <string>
#include <vector>

#include "graft/surgeon.h"
#include "surgeons/precision/type_plan.h"

// What the user is told of a plan.
namespace graft::precision {

/// The decline code of each reason that has one.
std::vector<std::string> decline_codes();

/// Declines each node that keeps its type for a reason, and warns where the model as a whole is
/// less converted than the user would expect.
void explain_plan(Rewriter& rewriter, const FloatFlow& flow, const Wishes& wishes,
                  const TypePlan& plan);

/// Such as `"a", "b", "c" and 57 more`.
std::string some_names(const std::vector<std::string>& names);

}  // namespace graft::precision
