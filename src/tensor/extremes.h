#pragma once

#include <vector>

#include "graft/tensor.h"

namespace graft {

/// For each tensor, the largest magnitude among its finite elements, taken as float32; 0 if it has
/// none. All cores read them, a chunk at a time.
std::vector<float> largest_finite_magnitudes(const std::vector<Tensor>& tensors);

}  // namespace graft
