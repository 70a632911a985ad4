#pragma once

#include <functional>
#include <vector>

#include "tensor/extents.h"

namespace graft {

/// The writing of a file, cut up for threads. Every byte of the file is in exactly one piece, and
/// does not depend on how the pieces were cut.
struct WritePlan {
  struct Task {
    /// About how much memory it holds.
    uint64_t memory;
    std::function<void(SeekableSink&)> write;
  };

  /// In file order: what is only copied, or too small to share.
  std::vector<Extent> plain;
  /// For any thread. The largest come first, so that the threads finish together.
  std::vector<Task> tasks;
  /// How many threads have work, and fit in memory together.
  size_t threads = 1;
};

WritePlan plan_writing(const Extents& extents, size_t most_threads);

}  // namespace graft
