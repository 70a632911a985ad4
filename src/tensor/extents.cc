#include "tensor/extents.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <thread>

#include "tensor/write_plan.h"

namespace graft {
namespace {

// Small tensors are gathered, so that a model of thousands does not cost a call for each.
constexpr uint64_t kGatherBelow = 32 << 10;
// A longer write would hold up the other threads, and make Linux look for long stretches of free
// memory to cache it in, which a virtual machine is slow to provide.
constexpr uint64_t kLongestWrite = 128 << 10;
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
    for (size_t done = 0; done < bytes.size(); done += kLongestWrite) {
      const std::string_view part = bytes.substr(done, kLongestWrite);
      file_.write(flushed_, part);
      advance(part.size());
    }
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

// File systems let one thread at a time write to a file, so copies gain nothing from a second.
// The calling thread makes them, and then helps with the tasks.
class ExtentWriter {
 public:
  ExtentWriter(WritePlan plan, const OutputFile& file, const CountBytes& count)
      : plan_(std::move(plan)), file_(file), count_(count) {}

  ExtentWriter(const ExtentWriter&) = delete;
  ExtentWriter& operator=(const ExtentWriter&) = delete;
  ~ExtentWriter() { cancelled_ = true; }

  void write() {
    while (helpers_.size() + 1 < plan_.threads)
      helpers_.push_back(std::async(std::launch::async, [this] { help(); }));
    Cursor cursor(file_, [this](uint64_t bytes) { report(bytes); });
    for (const Extent& extent : plan_.plain) {
      cursor.seek(extent.offset);
      extent.storage->stream(extent.start, extent.length, cursor);
    }
    take_tasks(cursor);
    for (std::future<void>& helper : helpers_) {
      while (helper.valid()) {
        helper.wait_for(kReportEvery);
        report(0);
      }
    }
  }

 private:
  struct Cancelled {};

  void help() {
    Cursor cursor(file_, [this](uint64_t bytes) {
      if (cancelled_) throw Cancelled();
      unreported_ += bytes;
    });
    take_tasks(cursor);
  }

  // Also where the helpers' errors come out.
  void report(uint64_t bytes) {
    for (std::future<void>& helper : helpers_)
      if (helper.valid() && helper.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
        helper.get();
    if (count_) count_(bytes + unreported_.exchange(0));
  }

  void take_tasks(Cursor& cursor) {
    for (size_t next = next_task_++; next < plan_.tasks.size(); next = next_task_++)
      plan_.tasks[next].write(cursor);
    cursor.flush();
  }

  WritePlan plan_;
  const OutputFile& file_;
  const CountBytes& count_;
  std::atomic<size_t> next_task_ = 0;
  std::atomic<uint64_t> unreported_ = 0;
  std::atomic<bool> cancelled_ = false;
  // Last, since their destructors wait for threads that use the rest.
  std::vector<std::future<void>> helpers_;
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

void write_extents(const Extents& extents, const OutputFile& file, const CountBytes& count,
                   size_t threads) {
  file.reserve(extents.size());
  static const size_t cores = std::thread::hardware_concurrency();
  ExtentWriter(plan_writing(extents, threads > 0 ? threads : cores), file, count).write();
}

}  // namespace graft
