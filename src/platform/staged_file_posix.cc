#include <fcntl.h>

#include "graft/error.h"
#include "graft/format.h"
#include "platform/attributes.h"
#include "platform/file_system.h"
#include "platform/posix.h"
#include "platform/staged_file.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

// A file without a name leaves nothing behind, however the process ends.
int open_unnamed_beside([[maybe_unused]] const fs::path& path) {
#ifdef O_TMPFILE
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  if (::access("/proc/self/fd", F_OK) == 0)
    return ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
#endif
  return -1;
}

}  // namespace

StagedFile::StagedFile(fs::path destination, fs::path hidden)
    : destination_(std::move(destination)), hidden_(std::move(hidden)) {
  struct stat old{};
  const bool replaces = ::stat(destination_.c_str(), &old) == 0;
  if (!replaces && errno == ENAMETOOLONG) throw_last_error(destination_, "create it");
  if (replaces && !S_ISREG(old.st_mode))
    throw Error(text("{}: it exists and is not a regular file", destination_.string()));
  require_replaceable(destination_);
  const auto lock = defer_signals();
  int descriptor = open_unnamed_beside(hidden_);
  if (descriptor < 0) {
    named_.emplace(hidden_);
    descriptor = ::open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (descriptor < 0) throw_last_error(destination_, "create it");
  contents_.emplace(std::make_unique<Handle>(descriptor), destination_);
  if (replaces) copy_access(destination_, contents_->handle());
}

bool StagedFile::link_as(const fs::path& name) {
  const std::string source =
      named_ ? hidden_.string() : text("/proc/self/fd/{}", contents_->handle().descriptor());
  return ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void StagedFile::park() {
  const auto lock = defer_signals();
  if (!named_) {
    if (!link_as(hidden_)) throw_last_error(destination_, "create it");
    named_.emplace(hidden_);
  }
  contents_.reset();
}

bool StagedFile::is_lost() const { return named_ && !id_of_entry(hidden_); }

void StagedFile::publish() {
  const auto lock = defer_signals();
  if (!named_ && link_as(destination_)) return;
  park();
  if (::rename(hidden_.c_str(), destination_.c_str()) != 0)
    throw_last_error(destination_, "replace it");
  named_->keep();
}

}  // namespace graft
