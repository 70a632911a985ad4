#include "platform/file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "graft/error.h"
#include "graft/format.h"

namespace graft {
namespace {

std::shared_ptr<const Descriptor> open_regular(const std::string& path, struct stat& status) {
  // O_NONBLOCK keeps a FIFO from hanging the open; it means nothing for a regular file.
  const int fd = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (fd < 0) throw_system_error(path, "open it");
  auto descriptor = std::make_shared<const Descriptor>(fd);
  if (::fstat(fd, &status) != 0) throw_system_error(path, "read it");
  if (!S_ISREG(status.st_mode))
    throw Error(text("{}: it is {}, not a regular file", path,
                     S_ISDIR(status.st_mode) ? "a folder" : "a device or pipe"));
  return descriptor;
}

bool same_file(const struct stat& a, const struct stat& b) {
  return a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

}  // namespace

void throw_system_error(const std::string& path, std::string_view action) {
  throw Error(text("{}: cannot {}: {}", path, action, std::generic_category().message(errno)));
}

Descriptor::~Descriptor() { ::close(fd_); }

File::File(std::string path, bool keep_open) : path_(std::move(path)) {
  auto descriptor = open_regular(path_, status_);
  if (keep_open) descriptor_ = std::move(descriptor);
}

std::string File::identity() const { return text("{}:{}", status_.st_dev, status_.st_ino); }

bool File::is_at(const std::string& other_path) const {
  struct stat other{};
  return ::stat(other_path.c_str(), &other) == 0 && same_file(status_, other);
}

std::shared_ptr<const Descriptor> File::open() const {
  if (descriptor_) return descriptor_;
  struct stat now{};
  auto descriptor = open_regular(path_, now);
  if (!same_file(status_, now)) throw Error(path_ + ": it was replaced while it was being read");
  return descriptor;
}

void File::read(uint64_t offset, std::span<char> out) const {
  const auto descriptor = open();
  while (!out.empty()) {
    const ssize_t count =
        ::pread(descriptor->get(), out.data(), out.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw_system_error(path_, "read it");
    if (count == 0) throw Error(path_ + ": it became shorter while it was being read");
    offset += static_cast<uint64_t>(count);
    out = out.subspan(static_cast<size_t>(count));
  }
}

std::string File::read_all() const {
  std::string bytes(size(), '\0');
  read(0, bytes);
  return bytes;
}

}  // namespace graft
