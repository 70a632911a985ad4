#pragma once

#include <optional>
#include <vector>

#include "ops/facts.h"

namespace graft {

/// Whether a tensor of this type is small and integral enough to follow element by element.
bool has_trackable_contents(const Type& type);

/// The symbolic elements of one output of a node that computes with sizes.
std::optional<std::vector<Dim>> infer_contents(const NodeFacts& view,
                                               const std::vector<Type>& outputs, size_t slot);

}  // namespace graft
