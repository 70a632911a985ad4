#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "platform/file.h"

namespace graft {

/// Removes a file or folder, which need not exist yet, when it goes out of scope.
class Temporary {
 public:
  enum class Removal : uint8_t { whole, if_empty };

  explicit Temporary(std::filesystem::path path, Removal removal = Removal::whole);
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  const std::filesystem::path& path() const { return path_; }
  /// Creates it as a folder, which `remove_leftovers` spares for as long as this object lives.
  void create_folder();
  /// It has become part of the result, or has been renamed.
  void keep();
  void remove() const;

 private:
  std::filesystem::path path_;
  Removal removal_;
  uint64_t serial_;
  std::shared_ptr<const Handle> claim_;
};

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

/// An unused hidden name beside `destination`, by which `remove_leftovers` knows its purpose.
std::filesystem::path hidden_sibling(const std::filesystem::path& destination);
bool is_hidden_sibling(const std::filesystem::path& path);
/// Whether any part of the path is one.
bool passes_hidden_sibling(const std::filesystem::path& path);

/// The files for a `FileLock`. The first is held for as long as a run works towards that output,
/// and the second while it changes the files in that folder.
std::filesystem::path lock_for_output(const std::filesystem::path& output);
std::filesystem::path lock_for_folder(const std::filesystem::path& folder);

/// The hidden siblings that killed runs left beside `destination`.
std::vector<std::filesystem::path> leftovers_of(const std::filesystem::path& destination);
/// Call it once the destination is in place, since the earlier one may have needed them.
void remove_leftovers(const std::filesystem::path& destination,
                      const std::function<bool(const std::filesystem::path&)>& is_needed = {});

/// From now on SIGINT, SIGTERM and SIGHUP remove every `Temporary` before they end the process.
/// Only a program's `main` may ask for this: a library leaves signals alone.
void remove_temporaries_on_signals();

/// Those signals wait while the result is held, so that several renames act as one.
[[nodiscard]] std::unique_lock<std::recursive_mutex> defer_signals();

}  // namespace graft
