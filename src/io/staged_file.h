#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <string_view>

#include "io/extents.h"
#include "platform/cleanup.h"

namespace graft {

/// A file that is written out of sight, and appears whole or not at all.
class StagedFile {
 public:
  /// `hidden` is an unused name in the same folder, for when the file needs one meanwhile.
  StagedFile(std::filesystem::path destination, std::filesystem::path hidden);

  /// With `durable`, waits until the contents are on the disk.
  void fill(const Extents& contents, bool durable, const CountBytes& count = {});
  /// Gives the file its hidden name and frees its descriptor.
  void park();
  /// Gives the file a further name. False if it cannot, as where there are no hard links.
  bool link_as(const std::filesystem::path& name);
  /// Moves the file to its destination, in one step.
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path hidden_;
  /// Set while the file has its hidden name.
  std::optional<Temporary> named_;
  std::unique_ptr<Descriptor> descriptor_;
};

/// Waits until the names in the folder of `path` are on the disk.
void sync_folder_of(const std::filesystem::path& path);

/// Creates missing folders, and removes again those that stay empty.
class NewFolders {
 public:
  NewFolders() = default;
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;
  ~NewFolders();

  void create_for(const std::filesystem::path& file);

 private:
  std::deque<Temporary> created_;
};

/// These replace or create a file, all or nothing.
void write_file(const std::filesystem::path& path, std::string_view bytes);
void copy_file(const std::filesystem::path& from, const std::filesystem::path& to, bool durable);

}  // namespace graft
