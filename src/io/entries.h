#pragma once

#include <filesystem>
#include <set>
#include <string>

#include "platform/file.h"

namespace graft {

/// A name in a folder, which is what a rename replaces, however the path to it is spelled. Other
/// names of the same file, hard or symbolic, are other entries, and replacing those loses nothing.
struct Entry {
  FileId folder;
  FileId file;
  /// In lower case, as a file system may ignore it; `file` tells such names apart elsewhere.
  /// An entry that does not exist has its real path here, and no ids.
  std::string name;

  auto operator<=>(const Entry&) const = default;
};

Entry entry_at(const std::filesystem::path& path);

/// The path's own entry, and those that symbolic links lead through from there.
std::set<Entry> entries_behind(const std::filesystem::path& path);

/// Without links, dots or a trailing slash, so that two spellings of one folder are equal.
std::filesystem::path real_folder(const std::filesystem::path& path);

/// The same for all but the last part, which may be a link.
std::filesystem::path real_place(const std::filesystem::path& path);

/// Whether `path` is `folder` or below it, going by the spelling alone.
bool is_within(const std::filesystem::path& folder, const std::filesystem::path& path);

}  // namespace graft
