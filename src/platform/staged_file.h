#pragma once

#include <filesystem>
#include <optional>

#include "platform/cleanup.h"
#include "platform/file.h"

namespace graft {

/// A file that is written out of sight, and appears whole or not at all.
class StagedFile {
 public:
  /// `hidden` is an unused name on the same file system, for when the file needs one meanwhile.
  /// The file gets the permissions and the owner of the one that it is to replace.
  StagedFile(std::filesystem::path destination, std::filesystem::path hidden);

  /// To be written before anything below is called.
  const OutputFile& contents() const { return *contents_; }
  /// Gives the file its hidden name and closes it.
  void park();
  /// Whether its hidden name has been removed.
  bool is_lost() const;
  /// Gives the file a further name. False if it cannot, as where there are no hard links.
  bool link_as(const std::filesystem::path& name);
  /// Moves the file to its destination, in one step.
  void publish();

 private:
  std::filesystem::path destination_;
  std::filesystem::path hidden_;
  /// Set while the file has its hidden name.
  std::optional<Temporary> named_;
  std::optional<OutputFile> contents_;
};

}  // namespace graft
