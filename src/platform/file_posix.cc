#include <fcntl.h>

#include "graft/error.h"
#include "graft/format.h"
#include "platform/file.h"
#include "platform/posix.h"

namespace graft {
namespace {

std::shared_ptr<const Handle> open_regular(const std::filesystem::path& path, struct stat& status) {
  // O_NONBLOCK keeps a FIFO from hanging the open; it means nothing for a regular file.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw_last_error(path, "open it");
  auto handle = std::make_shared<const Handle>(descriptor);
  if (::fstat(descriptor, &status) != 0) throw_last_error(path, "read it");
  if (!S_ISREG(status.st_mode))
    throw Error(text("{}: it is {}, not a regular file", path.string(),
                     S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe"));
  return handle;
}

}  // namespace

File::File(std::filesystem::path path, bool keep_open) : path_(std::move(path)) {
  struct stat status{};
  auto handle = open_regular(path_, status);
  size_ = static_cast<uint64_t>(status.st_size);
  id_ = id_in(status);
  if (keep_open) handle_ = std::move(handle);
}

std::shared_ptr<const Handle> File::open() const {
  if (handle_) return handle_;
  struct stat now{};
  auto handle = open_regular(path_, now);
  if (id_in(now) != id_) throw Error(path_.string() + ": it was replaced while it was being read");
  return handle;
}

void File::read(uint64_t offset, std::span<char> out) const {
  const auto handle = open();
  while (!out.empty()) {
    const ssize_t count =
        ::pread(handle->descriptor(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_last_error(path_, "read it");
    if (count == 0) throw Error(path_.string() + ": it became shorter while it was being read");
    offset += static_cast<uint64_t>(count);
    out = out.subspan(static_cast<size_t>(count));
  }
}

OutputFile::OutputFile(std::unique_ptr<Handle> handle, std::filesystem::path name)
    : handle_(std::move(handle)), name_(std::move(name)) {}

OutputFile::~OutputFile() = default;

void OutputFile::reserve(uint64_t size) const {
  if (size == 0) return;
#ifdef __linux__
  if (::fallocate(handle_->descriptor(), 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT) throw_last_error(name_, "write it");
#endif
  if (::ftruncate(handle_->descriptor(), static_cast<off_t>(size)) != 0)
    throw_last_error(name_, "write it");
}

void OutputFile::write(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        ::pwrite(handle_->descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_last_error(name_, "write it");
    offset += static_cast<uint64_t>(count);
    bytes.remove_prefix(static_cast<size_t>(count));
  }
}

#ifdef __linux__
uint64_t OutputFile::copy(uint64_t offset, const File& source, uint64_t source_offset,
                          uint64_t length) const {
  auto from = static_cast<off_t>(source_offset);
  auto to = static_cast<off_t>(offset);
  const ssize_t count =
      ::copy_file_range(source.open()->descriptor(), &from, handle_->descriptor(), &to, length, 0);
  return count < 0 ? 0 : static_cast<uint64_t>(count);
}
#else
uint64_t OutputFile::copy(uint64_t /*offset*/, const File& /*source*/, uint64_t /*source_offset*/,
                          uint64_t /*length*/) const {
  return 0;
}
#endif

void OutputFile::sync() const {
  if (::fsync(handle_->descriptor()) != 0) throw_last_error(name_, "write it");
}

}  // namespace graft
