#pragma once

#include "graft/tensor.h"

namespace graft {

/// Whether the two have one type and the same bytes, in whatever shapes.
bool have_same_elements(const Tensor& a, const Tensor& b);

}  // namespace graft
