#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace graft::cli {

/// Says on standard error how far a long task is, and about how long it will still take. A
/// terminal gets one line that changes, and a log a new line now and then.
class TaskLine {
 public:
  TaskLine();
  TaskLine(const TaskLine&) = delete;
  TaskLine& operator=(const TaskLine&) = delete;
  ~TaskLine() { clear(); }

  void update(std::string_view task, double share);

 private:
  using Clock = std::chrono::steady_clock;

  void clear();

  bool is_terminal_;
  bool visible_ = false;
  std::string task_;
  Clock::time_point start_, next_draw_;
};

}  // namespace graft::cli
