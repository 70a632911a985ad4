#include "io/extents.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <chrono>
#include <future>

namespace graft {
namespace {

// Small tensors are gathered, so that a model of thousands does not cost a call for each.
constexpr uint64_t kGatherBelow = 32 << 10;
// How much the kernel copies between two reports of progress.
constexpr uint64_t kCopyStep = 64 << 20;
constexpr std::chrono::milliseconds kReportEvery(50);

/// One thread's place in the file.
class Cursor final : public SeekableSink {
 public:
  Cursor(int fd, const std::string& name, CountBytes count)
      : fd_(fd), name_(name), count_(std::move(count)) {}

  uint64_t position() const override { return flushed_ + pending_.size(); }

  void seek(uint64_t target) override {
    if (target == position()) return;
    flush();
    flushed_ = target;
  }

  void write(std::string_view bytes) override {
    if (bytes.size() >= kGatherBelow || pending_.size() >= kChunkBytes) flush();
    if (bytes.size() >= kGatherBelow) {
      write_through(bytes);
    } else {
      pending_ += bytes;
    }
  }

  void copy(const File& file, uint64_t offset, uint64_t length) override {
#ifdef __linux__
    if (length >= kGatherBelow) flush();
    const auto source = file.open();
    while (length >= kGatherBelow) {
      auto from = static_cast<off_t>(offset);
      auto to = static_cast<off_t>(flushed_);
      const ssize_t count =
          ::copy_file_range(source->get(), &from, fd_, &to, std::min(length, kCopyStep), 0);
      // Not every pair of file systems can. A real fault shows again below, with the right name.
      if (count <= 0) break;
      offset += static_cast<uint64_t>(count);
      length -= static_cast<uint64_t>(count);
      advance(count);
    }
#endif
    ByteSink::copy(file, offset, length);
  }

  void flush() {
    write_through(pending_);
    pending_.clear();
  }

 private:
  void write_through(std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(flushed_));
      if (count < 0 && errno == EINTR) continue;
      if (count < 0) throw_system_error(name_, "write it");
      bytes.remove_prefix(static_cast<size_t>(count));
      advance(count);
    }
  }

  void advance(ssize_t count) {
    flushed_ += static_cast<uint64_t>(count);
    count_(static_cast<uint64_t>(count));
  }

  int fd_;
  const std::string& name_;
  CountBytes count_;
  std::string pending_;
  uint64_t flushed_ = 0;
};

// Claiming the space first fails early, and makes the writes cheaper.
void reserve(int fd, uint64_t size, const std::string& name) {
#ifdef __linux__
  if (size == 0 || ::fallocate(fd, 0, 0, static_cast<off_t>(size)) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT) throw_system_error(name, "write it");
#endif
  if (::ftruncate(fd, static_cast<off_t>(size)) != 0) throw_system_error(name, "write it");
}

bool is_worth_sharing(const Extent& extent) {
  return extent.length >= kChunkBytes && extent.storage->depth() > 0;
}

// File systems let one thread at a time write to a file. So copies gain nothing from a second
// thread, and recipes nothing from a third.
class ExtentWriter {
 public:
  ExtentWriter(const Extents& extents, int fd, const std::string& name, const CountBytes& count)
      : extents_(extents), fd_(fd), name_(name), count_(count) {
    for (const Extent& extent : extents.list())
      if (is_worth_sharing(extent)) recipes_.push_back(&extent);
    // The largest first, so that both threads finish together.
    std::ranges::sort(recipes_, std::greater<>(), &Extent::length);
  }

  ExtentWriter(const ExtentWriter&) = delete;
  ExtentWriter& operator=(const ExtentWriter&) = delete;
  ~ExtentWriter() { cancelled_ = true; }

  void write() {
    if (!recipes_.empty()) helper_ = std::async(std::launch::async, [this] { help(); });
    Cursor cursor(fd_, name_, [this](uint64_t bytes) { report(bytes); });
    write_plain(cursor);
    write_recipes(cursor);
    while (helper_.valid()) {
      helper_.wait_for(kReportEvery);
      report(0);
    }
  }

 private:
  struct Cancelled {};

  void help() {
    Cursor cursor(fd_, name_, [this](uint64_t bytes) {
      if (cancelled_) throw Cancelled();
      unreported_ += bytes;
    });
    write_recipes(cursor);
  }

  // Also where the helper's errors come out.
  void report(uint64_t bytes) {
    if (helper_.valid() && helper_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      helper_.get();
    if (count_) count_(bytes + unreported_.exchange(0));
  }

  void write_plain(Cursor& cursor) const {
    for (const Extent& extent : extents_.list()) {
      cursor.write(std::string(extent.offset - cursor.position(), '\0'));
      if (!is_worth_sharing(extent)) extent.storage->stream(extent.start, extent.length, cursor);
      cursor.seek(extent.offset + extent.length);
    }
  }

  void write_recipes(Cursor& cursor) {
    for (size_t next = next_recipe_++; next < recipes_.size(); next = next_recipe_++) {
      const Extent& extent = *recipes_[next];
      cursor.seek(extent.offset);
      extent.storage->stream(extent.start, extent.length, cursor);
    }
    cursor.flush();
  }

  const Extents& extents_;
  int fd_;
  const std::string& name_;
  const CountBytes& count_;
  std::vector<const Extent*> recipes_;
  std::atomic<size_t> next_recipe_ = 0;
  std::atomic<uint64_t> unreported_ = 0;
  std::atomic<bool> cancelled_ = false;
  // Last, since its destructor waits for a thread that uses the rest.
  std::future<void> helper_;
};

}  // namespace

void Extents::append(std::shared_ptr<const Storage> storage, uint64_t length, uint64_t alignment) {
  list_.push_back({std::move(storage), (size() + alignment - 1) / alignment * alignment, length});
}

void Extents::append(std::string bytes) {
  const uint64_t length = bytes.size();
  append(buffer_of(std::move(bytes)), length);
}

void Extents::append_part(std::shared_ptr<const Storage> storage, uint64_t start, uint64_t length) {
  list_.push_back({std::move(storage), size(), length, start});
}

void write_extents(const Extents& extents, int fd, const std::string& name,
                   const CountBytes& count) {
  reserve(fd, extents.size(), name);
  ExtentWriter(extents, fd, name, count).write();
}

}  // namespace graft
