#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graft/model.h"

// How the files that a model was read from relate to those that are about to be written.
namespace graft {

/// Whether writing to `output` puts the result in the input's place.
bool replaces_input(const Model& model, const std::filesystem::path& output);

/// Throws if replacing one of `outputs`, the model file first, would break the input. One that
/// is itself replaced needs its data no longer, unless the output goes on using it.
void protect_input(const Model& model, const std::vector<std::filesystem::path>& outputs,
                   bool reuses_data);

/// The location by which a model at `output` can name each data file of the input. Throws if
/// one is not under the output's folder.
std::map<const File*, std::string> reusable_locations(const Model& model,
                                                      const std::filesystem::path& output);

}  // namespace graft
