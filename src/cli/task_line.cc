#include "cli/task_line.h"

#include <fmt/core.h>

#include <cmath>
#include <utility>

#include "platform/terminal.h"

namespace graft::cli {
namespace {

using namespace std::chrono_literals;

// The start of a task says little about its pace.
constexpr double kLeastShare = 0.03;

std::string time_left(std::chrono::duration<double> spent, double share) {
  if (share < kLeastShare) return {};
  const double seconds = spent.count() * (1 - share) / share;
  return seconds < 100 ? fmt::format(", about {} s left", std::ceil(seconds))
                       : fmt::format(", about {} min left", std::round(seconds / 60));
}

}  // namespace

TaskLine::TaskLine() : is_terminal_(errors_go_to_terminal()) {}

void TaskLine::update(std::string_view task, double share) {
  const Clock::time_point now = Clock::now();
  if (task != task_) {
    task_ = task;
    start_ = now;
    next_draw_ = now + (is_terminal_ ? 0s : 5s);
  }
  if (share >= 1) return clear();
  if (now < next_draw_) return;
  next_draw_ = now + (is_terminal_ ? 250ms : 20s);
  visible_ = is_terminal_;
  fmt::print(stderr, "{}{}: {}%{}{}", is_terminal_ ? "\r" : "", task, std::floor(100 * share),
             time_left(now - start_, share), is_terminal_ ? "\x1b[K" : "\n");
}

void TaskLine::clear() {
  if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace graft::cli
