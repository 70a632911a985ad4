#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "platform/cleanup.h"
#include "platform/lock.h"

namespace graft {

/// Files that are written out of sight, and appear in their folder together or not at all.
/// The folder itself is never replaced, so whatever else it holds or gains meanwhile stays.
class StagedFolder {
 public:
  /// It touches nothing yet.
  StagedFolder(const std::filesystem::path& destination, WhileWaiting while_waiting);

  /// If the folder exists, waits for other runs that write to it, keeps them out from now on, and
  /// finishes what a killed one left undone.
  void lock();

  /// Where the files are to be written. The first call creates it.
  std::filesystem::path path();
  /// The same as a real path without a trailing slash.
  const std::filesystem::path& destination() const { return destination_; }

  /// Moves the files into place, and returns warnings. If the folder exists, `last_check` runs
  /// first, while no other run can change it, and returns the files to remove as relative paths.
  std::vector<std::string> publish(const std::function<std::set<std::string>()>& last_check);

 private:
  std::deque<FileLock> lock_subfolders(const std::filesystem::path& work) const;
  bool publish_as_new_folder();
  void make_work_folder();
  std::vector<std::string> update(const std::set<std::string>& files,
                                  const std::set<std::string>& obsolete);

  std::filesystem::path destination_;
  WhileWaiting while_waiting_;
  NewFolders parents_;
  std::optional<FileLock> lock_;
  std::unique_ptr<Temporary> work_;
};

}  // namespace graft
