#pragma once

#include <list>

#include "graft/model.h"
#include "pipeline/plan.h"

namespace graft {

/// The steps for a decoder whose caches another model, or another branch of it, may read.
/// A change of precision sees a cache only where an attention reads it as its past. These steps
/// convert every cache, so that the models still fit together. `storage` keeps the new groups.
StepGroups with_all_caches_converted(const StepGroups& groups, const Model& decoder,
                                     std::list<StepGroup>& storage);

}  // namespace graft
