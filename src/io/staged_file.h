#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "io/cleanup.h"
#include "ir/storage.h"

namespace graft {

/// A file that is written out of sight, and appears whole or not at all.
class StagedFile final : public ByteSink {
 public:
  /// Told how many bytes have just been written.
  using Progress = std::function<void(uint64_t)>;

  explicit StagedFile(std::filesystem::path destination, Progress progress = {});
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile() override;

  void write(std::string_view bytes) override;
  void copy(const File& file, uint64_t offset, uint64_t length) override;

  /// Claims the disk space now: it fails early, and makes the writes cheaper.
  void reserve(uint64_t size);
  uint64_t size() const { return size_; }

  /// Writes out what is buffered. With `durable`, waits until it is on the disk.
  void finish(bool durable);
  /// Gives the finished file a hidden name beside its destination and frees its descriptor.
  void park();
  /// Gives the finished file a further name. False where the file system has no hard links.
  bool link_as(const std::filesystem::path& name);
  /// Moves the finished file to its destination, in one step.
  void publish();

 private:
  void flush();
  void write_through(std::string_view bytes);
  void advance(uint64_t count);

  std::filesystem::path destination_;
  std::filesystem::path hidden_;
  std::unique_ptr<Descriptor> descriptor_;
  Progress progress_;
  std::string pending_;
  uint64_t size_ = 0;
};

/// Waits until the names in the folder of `path` are on the disk.
void sync_folder_of(const std::filesystem::path& path);

/// Creates missing folders, and removes again those that stay empty.
class NewFolders {
 public:
  NewFolders() = default;
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;
  ~NewFolders();

  void create_for(const std::filesystem::path& file);

 private:
  std::vector<std::filesystem::path> created_;
};

/// Replaces or creates a small file, all or nothing.
void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace graft
