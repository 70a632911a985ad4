#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace graft {

/// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int fd) : fd_(fd) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return fd_; }

 private:
  int fd_;
};

/// A regular file that tensors are read from.
class File {
 public:
  /// Without `keep_open` it is opened for each use, as a model may have more data files
  /// than a process may have descriptors.
  explicit File(std::string path, bool keep_open = true);

  const std::string& path() const { return path_; }
  uint64_t size() const { return static_cast<uint64_t>(status_.st_size); }
  /// The same for every path to one file.
  std::string identity() const;
  bool is_at(const std::string& other_path) const;

  std::shared_ptr<const Descriptor> open() const;
  void read(uint64_t offset, std::span<char> out) const;
  std::string read_all() const;

 private:
  std::string path_;
  struct stat status_{};
  std::shared_ptr<const Descriptor> descriptor_;
};

/// Throws an `Error` for the current `errno`: "<path>: cannot <action>: <cause>".
[[noreturn]] void throw_system_error(const std::string& path, std::string_view action);

}  // namespace graft
