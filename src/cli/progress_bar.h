#pragma once

#include <chrono>
#include <cstdint>

namespace graft::cli {

/// Shows on standard error, if that is a terminal, once a write has taken a moment.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void update(uint64_t done, uint64_t total);

 private:
  using Clock = std::chrono::steady_clock;

  void clear();

  bool enabled_;
  bool visible_ = false;
  Clock::time_point next_draw_;
};

}  // namespace graft::cli
