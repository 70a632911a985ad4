#pragma once

#include <filesystem>
#include <string>

#include "platform/file.h"

// What the system keeps about a file besides its contents. Not every file system keeps all of it,
// and not every user may set it, so nothing here fails.
namespace graft {

/// Gives a file the permissions, owner, group and access control list of `model`, if that exists.
void copy_access(const std::filesystem::path& model, const Handle& file);
void copy_access(const std::filesystem::path& model, const std::filesystem::path& file);

/// A short text that stays with a file or folder as an extended attribute. Empty if it has none.
std::string note_on(const std::filesystem::path& path);
void set_note(const std::filesystem::path& path, const std::string& note);

}  // namespace graft
