#pragma once

#include <filesystem>
#include <optional>

#include "platform/file.h"

namespace graft {

/// Remembers what a path leads to now, so that a later change can be noticed.
class FileVersion {
 public:
  explicit FileVersion(const std::filesystem::path& path);

  /// Throws if the file has been replaced, written to or removed since.
  void require_current(const std::filesystem::path& path) const;

  bool operator==(const FileVersion&) const = default;

 private:
  std::optional<FileId> id_;
  uintmax_t size_ = 0;
  std::filesystem::file_time_type written_;
};

}  // namespace graft
