#pragma once

#include "platform/file.h"

namespace graft {

/// For a file that could not be read as a model: throws an `Error` that says what it is instead,
/// if its first bytes tell.
void refuse_other_format(const File& file);

/// Whether the file is the small stand-in that Git leaves for one that it has not fetched.
bool is_lfs_pointer(const File& file);

inline constexpr const char* kFetchLfsHint = "fetch the real file with 'git lfs pull'";

}  // namespace graft
