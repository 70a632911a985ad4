#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "platform/file.h"
#include "tensor/storage.h"

namespace graft {

/// Bytes, and their place in a file that is to be written.
struct Extent {
  std::shared_ptr<const Storage> storage;
  uint64_t offset;
  uint64_t length;
  /// Where they start in the storage.
  uint64_t start = 0;
};

/// The extents of a file, in order. The gaps between them hold zeros.
class Extents {
 public:
  void append(std::shared_ptr<const Storage> storage, uint64_t length, uint64_t alignment = 1);
  void append(std::string bytes);
  void append_part(std::shared_ptr<const Storage> storage, uint64_t start, uint64_t length);

  const std::vector<Extent>& list() const { return list_; }
  uint64_t size() const { return list_.empty() ? 0 : list_.back().offset + list_.back().length; }

 private:
  std::vector<Extent> list_;
};

/// Told on the calling thread how many more bytes are written. It may throw to cancel.
using CountBytes = std::function<void(uint64_t)>;

/// Fills an empty file. The kernel copies file ranges, and up to `threads` threads share the chunks
/// of large recipes; 0 means one for each core. The bytes do not depend on their number.
void write_extents(const Extents& extents, const OutputFile& file, const CountBytes& count,
                   size_t threads = 0);

}  // namespace graft
