#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "platform/cleanup.h"

namespace graft {

/// Called again and again while another run holds a lock. It may throw to give up.
using WhileWaiting = std::function<void()>;

/// Makes runs take turns. It is a hidden file that exists while it is held, and that the system
/// frees however the process ends. A thread never waits for a lock that it holds itself.
///
/// Where the file cannot be made or locked, as in a read-only folder, nothing is held.
class FileLock {
 public:
  FileLock(const std::filesystem::path& file, const WhileWaiting& while_waiting);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  /// False if it is worth trying again.
  bool try_to_take(const std::filesystem::path& file);

  FileId id_;
  std::shared_ptr<const Handle> handle_;
  /// After `handle_`, so that the name goes while the lock is still held.
  std::optional<Temporary> name_;
};

}  // namespace graft
