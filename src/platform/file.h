#pragma once

#include <compare>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace graft {

/// Owns something that the system has open. Each system's files define it.
class Handle;

/// The same for every path to one file or folder.
struct FileId {
  uint64_t volume = 0;
  uint64_t index = 0;

  auto operator<=>(const FileId&) const = default;
};

/// A regular file that is read in ranges, by any number of threads.
class File {
 public:
  /// Without `keep_open` it is opened for each use, as a model may have more data files
  /// than a process may have open.
  explicit File(std::filesystem::path path, bool keep_open = true);

  const std::filesystem::path& path() const { return path_; }
  uint64_t size() const { return size_; }
  FileId id() const { return id_; }
  /// `id` as text.
  std::string identity() const;
  bool is_at(const std::filesystem::path& other_path) const;

  void read(uint64_t offset, std::span<char> out) const;
  std::string read_all() const;

 private:
  friend class OutputFile;

  std::shared_ptr<const Handle> open() const;

  std::filesystem::path path_;
  uint64_t size_ = 0;
  FileId id_;
  std::shared_ptr<const Handle> handle_;
};

/// A new file that is written at offsets, by any number of threads. `StagedFile` makes one.
class OutputFile {
 public:
  /// Errors call the file `name`, which it need not have yet.
  OutputFile(std::unique_ptr<Handle> handle, std::filesystem::path name);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// Makes the file `size` bytes of zeros. Where the system can, it claims the space too, so that
  /// a full disk shows at once and the writes are cheaper.
  void reserve(uint64_t size) const;
  void write(uint64_t offset, std::string_view bytes) const;
  /// Has the kernel copy up to `length` bytes of `source`, and returns how many it copied. That is
  /// 0 wherever it cannot, and then the caller reads and writes them, which shows any real fault.
  uint64_t copy(uint64_t offset, const File& source, uint64_t source_offset, uint64_t length) const;
  /// Waits until the contents are on the disk.
  void sync() const;

  const Handle& handle() const { return *handle_; }

 private:
  std::unique_ptr<Handle> handle_;
  std::filesystem::path name_;
};

}  // namespace graft
