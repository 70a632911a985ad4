#include "io/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>

#include "graft/error.h"
#include "graft/text.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

constexpr mode_t kNewFileMode = 0666;

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

// A file without a name leaves nothing behind, however the process ends.
int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", F_OK) == 0)
    return ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
#endif
  return -1;
}

void replace_file(const fs::path& path, const Extents& contents, bool durable) {
  NewFolders folders;
  folders.create_for(path);
  StagedFile file(path, hidden_sibling(path));
  file.fill(contents, durable);
  file.publish();
}

}  // namespace

void sync_folder_of(const fs::path& path) {
  const Descriptor folder(::open(folder_of(path).c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());  // Some file systems cannot; the rename is atomic all the same.
}

StagedFile::StagedFile(fs::path destination, fs::path hidden)
    : destination_(std::move(destination)), hidden_(std::move(hidden)) {
  struct stat old{};
  const bool replaces = ::stat(destination_.c_str(), &old) == 0;
  if (!replaces && errno == ENAMETOOLONG) throw_system_error(destination_, "create it");
  if (replaces && !S_ISREG(old.st_mode))
    throw Error(text("{}: it exists and is not a regular file", destination_.string()));
  const auto lock = defer_signals();
  int fd = open_unnamed(folder_of(destination_));
  if (fd < 0) {
    named_.emplace(hidden_);
    fd = ::open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (fd < 0) throw_system_error(destination_, "create it");
  descriptor_ = std::make_unique<Descriptor>(fd);
  if (replaces) ::fchmod(fd, old.st_mode & 0777);
}

void StagedFile::fill(const Extents& contents, bool durable, const CountBytes& count) {
  write_extents(contents, descriptor_->get(), destination_, count);
  if (durable && ::fsync(descriptor_->get()) != 0) throw_system_error(destination_, "write it");
}

bool StagedFile::link_as(const fs::path& name) {
  const std::string source =
      named_ ? hidden_.string() : text("/proc/self/fd/{}", descriptor_->get());
  return ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void StagedFile::park() {
  const auto lock = defer_signals();
  if (!named_) {
    if (!link_as(hidden_)) throw_system_error(destination_, "create it");
    named_.emplace(hidden_);
  }
  descriptor_.reset();
}

void StagedFile::publish() {
  const auto lock = defer_signals();
  if (!named_ && link_as(destination_)) return;
  park();
  if (::rename(hidden_.c_str(), destination_.c_str()) != 0)
    throw_system_error(destination_, "replace it");
  named_->keep();
}

NewFolders::~NewFolders() {
  while (!created_.empty()) created_.pop_back();
}

void NewFolders::create_for(const fs::path& file) {
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    folder /= part;
    std::error_code error;
    if (fs::is_directory(folder, error)) continue;
    const auto lock = defer_signals();
    created_.emplace_back(folder, Temporary::Removal::if_empty);
    fs::create_directory(folder, error);
    if (error)
      throw Error(text("{}: cannot create the folder: {}", folder.string(), error.message()));
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  Extents contents;
  contents.append(std::string(bytes));
  replace_file(path, contents, ::access(path.c_str(), F_OK) == 0);
  remove_leftovers(path);
}

void copy_file(const fs::path& from, const fs::path& to, bool durable) {
  const auto source = std::make_shared<const File>(from);
  Extents contents;
  contents.append(std::make_shared<FileRange>(source, 0), source->size());
  replace_file(to, contents, durable);
}

}  // namespace graft
