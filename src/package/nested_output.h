#pragma once

#include <filesystem>

#include "package/package.h"

// An output folder may lie within the input package, which is then read without it. That is right
// for a new folder and for an earlier output, and wrong for a part of the package. Their contents
// cannot tell the last two apart, so an output carries a note. `output` is always a real path.
namespace graft {

/// Whether `output` is a folder of the package that no earlier run wrote it to.
bool is_own_folder_of(const Package& package, const std::filesystem::path& output);

/// Throws `UsageError` if it is, and holds a model or a model's data.
void refuse_output_over_components(const Package& package, const std::filesystem::path& output);

/// Once the package has been written there. `as_given` is the user's spelling of `output`.
void note_nested_output(const Package& package, const std::filesystem::path& output,
                        const std::filesystem::path& as_given);

}  // namespace graft
