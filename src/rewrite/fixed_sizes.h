#pragma once

#include <string>

#include "graft/model.h"

namespace graft {

/// A named dimension that is given a size is gone from the graph. The model's metadata keeps the
/// size under this key.
std::string fixed_size_key(const std::string& dimension);

/// Whether an input or output has the dimension, or had it before it was fixed.
bool has_dimension(const Model& model, const std::string& dimension);

}  // namespace graft
