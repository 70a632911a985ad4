#include "io/extents.h"

#include <algorithm>
#include <atomic>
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
  Cursor(const OutputFile& file, CountBytes count) : file_(file), count_(std::move(count)) {}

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
    if (length >= kGatherBelow) flush();
    while (length >= kGatherBelow) {
      const uint64_t count = file_.copy(flushed_, file, offset, std::min(length, kCopyStep));
      if (count == 0) break;
      offset += count;
      length -= count;
      advance(count);
    }
    ByteSink::copy(file, offset, length);
  }

  void flush() {
    write_through(pending_);
    pending_.clear();
  }

 private:
  void write_through(std::string_view bytes) {
    if (bytes.empty()) return;
    file_.write(flushed_, bytes);
    advance(bytes.size());
  }

  void advance(uint64_t count) {
    flushed_ += count;
    count_(count);
  }

  const OutputFile& file_;
  CountBytes count_;
  std::string pending_;
  uint64_t flushed_ = 0;
};

bool is_worth_sharing(const Extent& extent) {
  return extent.length >= kChunkBytes && extent.storage->depth() > 0;
}

// File systems let one thread at a time write to a file. So copies gain nothing from a second
// thread, and recipes nothing from a third.
class ExtentWriter {
 public:
  ExtentWriter(const Extents& extents, const OutputFile& file, const CountBytes& count)
      : extents_(extents), file_(file), count_(count) {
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
    Cursor cursor(file_, [this](uint64_t bytes) { report(bytes); });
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
    Cursor cursor(file_, [this](uint64_t bytes) {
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
  const OutputFile& file_;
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

void write_extents(const Extents& extents, const OutputFile& file, const CountBytes& count) {
  file.reserve(extents.size());
  ExtentWriter(extents, file, count).write();
}

}  // namespace graft
