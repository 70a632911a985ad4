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

/// The data files of the input that the output goes on using, each with its location from there.
using ReusedFiles = std::map<const File*, std::string>;

/// Those that a model at `output` can refer to. Runtimes refuse data that a link takes out of the
/// model's folder, so such a file is left out. Throws if one is plainly in another folder.
ReusedFiles reusable_files(const Model& model, const std::filesystem::path& output);

/// Throws if replacing one of `outputs`, the model file first, would break the input. One that
/// is itself replaced needs its data no longer, unless the output goes on using it.
void protect_input(const Model& model, const std::vector<std::filesystem::path>& outputs,
                   const ReusedFiles& reused);

/// Throws if a file is no longer where a model at `output` would look for it.
void require_still_there(const ReusedFiles& reused, const std::filesystem::path& output);

}  // namespace graft
