#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "platform/file_system.h"

// What the `*_posix.cc` files share. No other file includes this one.
namespace graft {

class Handle {
 public:
  /// `descriptor` may be the -1 of a failed call, which makes each use fail.
  explicit Handle(int descriptor) : descriptor_(descriptor) {}
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
};

inline std::error_code last_error() { return {errno, std::generic_category()}; }

[[noreturn]] inline void throw_last_error(const std::filesystem::path& path,
                                          std::string_view action) {
  throw_system_error(path, action, last_error());
}

inline FileId id_in(const struct stat& status) {
  return {static_cast<uint64_t>(status.st_dev), static_cast<uint64_t>(status.st_ino)};
}

}  // namespace graft
