#pragma once

#include <optional>

#include "graft/dim.h"
#include "graft/tensor.h"

namespace graft::cleanup {

/// A constant with which `Reshape` turns `from`, which may be null, into `to`, even if it is empty.
std::optional<Ints> reshape_target(const Shape* from, const Shape& to);

}  // namespace graft::cleanup
