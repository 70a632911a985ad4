#include "io/staged_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>

#include "graft/error.h"
#include "graft/text.h"

namespace graft {
namespace {

namespace fs = std::filesystem;

// Small tensors are gathered, so that a model of thousands does not cost a call for each.
constexpr uint64_t kGatherBelow = 32 << 10;
// How much the kernel copies between two reports of progress.
constexpr uint64_t kCopyStep = 64 << 20;
constexpr mode_t kNewFileMode = 0666;

fs::path folder_of(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

std::string proc_path(int fd) { return text("/proc/self/fd/{}", fd); }

// A file without a name leaves nothing behind, however the process ends.
int open_unnamed([[maybe_unused]] const fs::path& folder) {
#ifdef O_TMPFILE
  if (::access("/proc/self/fd", F_OK) == 0)
    return ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, kNewFileMode);
#endif
  return -1;
}

}  // namespace

void sync_folder_of(const fs::path& path) {
  const Descriptor folder(::open(folder_of(path).c_str(), O_RDONLY | O_CLOEXEC));
  ::fsync(folder.get());  // Some file systems cannot; the rename is atomic all the same.
}

StagedFile::StagedFile(fs::path destination, Progress progress)
    : destination_(std::move(destination)), progress_(std::move(progress)) {
  struct stat old{};
  const bool replaces = ::stat(destination_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode))
    throw Error(text("{}: it exists and is not a regular file", destination_.string()));
  int fd = open_unnamed(folder_of(destination_));
  if (fd < 0) {
    hidden_ = hidden_sibling(destination_);
    fd = ::open(hidden_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, kNewFileMode);
  }
  if (fd < 0) throw_system_error(destination_, "create it");
  descriptor_ = std::make_unique<Descriptor>(fd);
  if (replaces) ::fchmod(fd, old.st_mode & 0777);
}

StagedFile::~StagedFile() {
  if (!hidden_.empty()) ::unlink(hidden_.c_str());
}

void StagedFile::reserve([[maybe_unused]] uint64_t size) {
#ifdef __linux__
  const bool failed = size > 0 && ::fallocate(descriptor_->get(), FALLOC_FL_KEEP_SIZE, 0,
                                              static_cast<off_t>(size)) != 0;
  if (failed && (errno == ENOSPC || errno == EDQUOT)) throw_system_error(destination_, "write it");
#endif
}

void StagedFile::write(std::string_view bytes) {
  if (bytes.size() >= kGatherBelow || pending_.size() >= kChunkBytes) flush();
  if (bytes.size() >= kGatherBelow) {
    write_through(bytes);
  } else {
    pending_ += bytes;
  }
  advance(bytes.size());
}

void StagedFile::copy(const File& file, uint64_t offset, uint64_t length) {
#ifdef __linux__
  if (length >= kGatherBelow) flush();
  const auto source = file.open();
  while (length >= kGatherBelow) {
    auto from = static_cast<off_t>(offset);
    const ssize_t count = ::copy_file_range(source->get(), &from, descriptor_->get(), nullptr,
                                            std::min(length, kCopyStep), 0);
    // Not every pair of file systems can. A real fault shows again below, with the right name.
    if (count <= 0) break;
    offset += static_cast<uint64_t>(count);
    length -= static_cast<uint64_t>(count);
    advance(static_cast<uint64_t>(count));
  }
#endif
  ByteSink::copy(file, offset, length);
}

void StagedFile::advance(uint64_t count) {
  size_ += count;
  if (progress_) progress_(count);
}

void StagedFile::flush() {
  write_through(pending_);
  pending_.clear();
}

void StagedFile::write_through(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_->get(), bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_error(destination_, "write it");
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

void StagedFile::finish(bool durable) {
  flush();
  if (durable && ::fsync(descriptor_->get()) != 0) throw_system_error(destination_, "write it");
}

bool StagedFile::link_as(const fs::path& name) {
  const std::string source = hidden_.empty() ? proc_path(descriptor_->get()) : hidden_.string();
  return ::linkat(AT_FDCWD, source.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void StagedFile::park() {
  if (hidden_.empty()) {
    const fs::path name = hidden_sibling(destination_);
    if (!link_as(name)) throw_system_error(destination_, "create it");
    hidden_ = name;
  }
  descriptor_.reset();
}

void StagedFile::publish() {
  if (hidden_.empty() && link_as(destination_)) return;
  park();
  if (::rename(hidden_.c_str(), destination_.c_str()) != 0)
    throw_system_error(destination_, "replace it");
  hidden_.clear();
}

NewFolders::~NewFolders() {
  for (; !created_.empty(); created_.pop_back()) ::rmdir(created_.back().c_str());
}

void NewFolders::create_for(const fs::path& file) {
  fs::path folder;
  for (const fs::path& part : file.parent_path()) {
    folder /= part;
    std::error_code error;
    if (fs::create_directory(folder, error)) created_.push_back(folder);
    if (error)
      throw Error(text("{}: cannot create the folder: {}", folder.string(), error.message()));
  }
}

void write_file(const fs::path& path, std::string_view bytes) {
  NewFolders folders;
  folders.create_for(path);
  StagedFile file(path);
  file.write(bytes);
  file.finish(::access(path.c_str(), F_OK) == 0);
  file.publish();
}

}  // namespace graft
