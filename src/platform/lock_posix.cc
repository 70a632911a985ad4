#include <fcntl.h>
#include <sys/file.h>

#include <chrono>
#include <set>
#include <thread>

#include "platform/lock.h"
#include "platform/posix.h"

namespace graft {
namespace {

thread_local std::set<FileId> locks_of_this_thread;

int open_lock_file(const std::filesystem::path& file) {
  constexpr int kFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
  // It is empty, and other users of the folder have to be able to wait for it.
  constexpr mode_t kForEveryone = 0666;
  for (;;) {
    const int created = ::open(file.c_str(), kFlags | O_RDWR | O_CREAT | O_EXCL, kForEveryone);
    if (created >= 0) ::fchmod(created, kForEveryone);
    if (created >= 0 || errno != EEXIST) return created;
    const int found = ::open(file.c_str(), kFlags | O_RDWR);
    if (found >= 0 || errno != ENOENT) return found;
  }
}

}  // namespace

FileLock::FileLock(const std::filesystem::path& file, const WhileWaiting& while_waiting) {
  while (!try_to_take(file)) {
    if (while_waiting) while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

FileLock::~FileLock() {
  if (handle_) locks_of_this_thread.erase(id_);
}

bool FileLock::try_to_take(const std::filesystem::path& file) {
  const auto signals = defer_signals();
  const int descriptor = open_lock_file(file);
  if (descriptor < 0 && is_disk_fault(last_error()))
    throw_last_error(std::filesystem::absolute(file).parent_path(), "write to it");
  auto handle = std::make_shared<const Handle>(descriptor);
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || locks_of_this_thread.contains(id_in(status)))
    return true;
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) return false;
  // Its last holder may have removed it since it was opened.
  if (id_of_entry(file) != id_in(status)) return false;
  id_ = id_in(status);
  handle_ = std::move(handle);
  name_.emplace(file);
  locks_of_this_thread.insert(id_);
  return true;
}

}  // namespace graft
