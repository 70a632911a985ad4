#pragma once

#include <filesystem>

#include "graft/model.h"

namespace graft {

/// Gives a model that was exported without weights those of its checkpoint.
///
/// Such a model has an input for each weight. The file at `path` says how to get them, as JSON:
/// "steps" is a list, in which each step takes a tensor from a safetensors file or makes one from
/// earlier steps; "weights" maps the name of an input to the number of its step. Each such input
/// becomes an initializer that is a recipe, so no weight is read here. Throws `Error`.
void bind_weights(Model& model, const std::filesystem::path& path);

}  // namespace graft
