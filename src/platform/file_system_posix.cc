#include <fcntl.h>
#include <sys/file.h>

#include <cstdio>
#include <cstdlib>
#include <tuple>

#include "platform/file_system.h"
#include "platform/posix.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

std::error_code error_of(int result) { return result == 0 ? std::error_code() : last_error(); }

std::shared_ptr<const Handle> open_to_lock(const fs::path& path) {
  return std::make_shared<const Handle>(
      ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
}

}  // namespace

std::optional<FileId> id_of(const fs::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return id_in(status);
}

std::optional<FileId> id_of_entry(const fs::path& path) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return std::nullopt;
  return id_in(status);
}

void require_writable(const fs::path& folder) {
  if (::access(folder.c_str(), W_OK) != 0) throw_last_error(folder, "write to it");
}

void require_replaceable(const fs::path& path) {
  const uid_t user = ::geteuid();
  struct stat file{};
  struct stat folder{};
  if (user == 0 || ::lstat(path.c_str(), &file) != 0 || file.st_uid == user ||
      ::stat(fs::absolute(path).parent_path().c_str(), &folder) != 0)
    return;
  if ((folder.st_mode & S_ISVTX) != 0 && folder.st_uid != user)
    throw_system_error(path, "replace it",
                       std::make_error_code(std::errc::operation_not_permitted));
}

void rename_over(const fs::path& from, const fs::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw_last_error(to, "replace it");
}

std::error_code rename_to_new(const fs::path& from, const fs::path& to) {
#if defined(__linux__)
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return {};
#elif defined(__APPLE__)
  if (::renamex_np(from.c_str(), to.c_str(), RENAME_EXCL) == 0) return {};
#endif
  // Not every file system can test and rename at once.
  if (id_of_entry(to)) return std::make_error_code(std::errc::file_exists);
  return error_of(::rename(from.c_str(), to.c_str()));
}

std::error_code add_name(const fs::path& existing, const fs::path& name) {
  return error_of(::linkat(AT_FDCWD, existing.c_str(), AT_FDCWD, name.c_str(), 0));
}

std::error_code remove_file(const fs::path& path) { return error_of(::unlink(path.c_str())); }

std::error_code remove_folder_if_empty(const fs::path& path) {
  return error_of(::rmdir(path.c_str()));
}

void create_new_folder(const fs::path& path) {
  if (::mkdir(path.c_str(), 0777) != 0) throw_last_error(path, "create the folder");
}

fs::path create_temporary_folder(const std::string& prefix) {
  std::string path = (fs::temp_directory_path() / (prefix + "-XXXXXX")).string();
  if (!::mkdtemp(path.data())) throw_last_error(path, "create it");
  return path;
}

std::error_code sync_file(const fs::path& path) {
  const Handle file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file.descriptor() < 0 ? last_error() : error_of(::fsync(file.descriptor()));
}

void sync_folder_of(const fs::path& path) {
  // Some file systems cannot; a rename is atomic all the same.
  std::ignore = sync_file(path.has_parent_path() ? path.parent_path() : ".");
}

bool is_disk_fault(std::error_code error) {
  return error.value() == ENOSPC || error.value() == EDQUOT || error.value() == EIO;
}

std::shared_ptr<const Handle> claim(const fs::path& path) {
  auto handle = open_to_lock(path);
  if (::flock(handle->descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return nullptr;
  const std::optional<FileId> found = id_of_entry(path);
  struct stat status{};
  const bool is_open = ::fstat(handle->descriptor(), &status) == 0;
  return found && (!is_open || found == id_in(status)) ? handle : nullptr;
}

bool is_claimed(const fs::path& path) {
  const auto handle = open_to_lock(path);
  return ::flock(handle->descriptor(), LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

}  // namespace graft
