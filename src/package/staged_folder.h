#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "platform/cleanup.h"

namespace graft {

/// Files that are written out of sight, and appear in their folder together or not at all.
/// Whatever else the folder holds stays.
class StagedFolder {
 public:
  explicit StagedFolder(const std::filesystem::path& destination);

  /// Where the files are to be written.
  std::filesystem::path path() const { return work_->path() / "new"; }
  /// The same as a real path without a trailing slash.
  const std::filesystem::path& destination() const { return destination_; }

  /// Moves the files into place and removes the `obsolete` ones, which are relative paths.
  void publish(const std::set<std::string>& obsolete);

 private:
  void update(const std::set<std::string>& files, const std::set<std::string>& obsolete);
  bool swap_in_stand_in(const std::filesystem::path& stand_in,
                        const std::set<std::string>& obsolete) const;

  std::filesystem::path destination_;
  NewFolders parents_;
  std::optional<Temporary> work_;
};

/// Without links, dots or a trailing slash, so that two spellings of one folder are equal.
std::filesystem::path real_folder(const std::filesystem::path& path);

}  // namespace graft
