#pragma once

#include <filesystem>
#include <set>
#include <string>

namespace graft {

/// Replaces several files of a folder in one step, and touches nothing else in it.
///
/// Each of the names first becomes a link to its old contents, by way of one shared link. Turning
/// that link shows all the new contents at once, and then real files take the links' places.
class FileSwitch {
 public:
  /// `work` is a hidden folder within the one whose files are replaced.
  explicit FileSwitch(std::filesystem::path work) : work_(std::move(work)) {}

  /// Where the new files are expected.
  static std::filesystem::path new_files_in(const std::filesystem::path& work) {
    return work / "new";
  }

  /// Changes nothing outside `work`. `names` are those of the new files and of those that are to
  /// go. False if the file system lacks hard or symbolic links.
  bool prepare(const std::set<std::string>& names) const;
  /// If it throws, the folder still shows the old files.
  void turn(const std::set<std::string>& names) const;
  /// Makes real files of whatever the links show, at whichever point `turn` or a killed run
  /// stopped. `work` is needed until this succeeds.
  void settle() const;

 private:
  std::filesystem::path folder() const { return work_.parent_path(); }
  std::filesystem::path link_target(const std::string& name) const;

  std::filesystem::path work_;
};

/// Every file and link under the folder, named from there. Nothing if it does not exist.
std::set<std::string> files_under(const std::filesystem::path& folder);

/// Waits until these names are on the disk.
void sync_names(const std::filesystem::path& folder, const std::set<std::string>& names);

}  // namespace graft
