#include "cli/progress_bar.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/strings.h"
#include "platform/terminal.h"

namespace graft::cli {
namespace {

constexpr std::chrono::milliseconds kFirstDraw(300);
constexpr std::chrono::milliseconds kRedraw(100);
constexpr uint64_t kWidestBar = 30;
constexpr uint64_t kBesideBar = sizeof "writing [] 1.23 GB of 1.23 GB";

// A line that wraps could not be drawn over.
uint64_t bar_width() {
  const std::optional<unsigned> columns = terminal_columns();
  if (!columns) return kWidestBar;
  return std::clamp<uint64_t>(*columns, kBesideBar + 1, kBesideBar + kWidestBar) - kBesideBar;
}

}  // namespace

ProgressBar::ProgressBar()
    : enabled_(errors_go_to_terminal()), next_draw_(Clock::now() + kFirstDraw) {}

void ProgressBar::update(uint64_t done, uint64_t total) {
  if (done >= total) clear();
  if (!enabled_ || done >= total || Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + kRedraw;
  visible_ = true;
  const uint64_t width = bar_width();
  fmt::print(stderr, "\rwriting [{:<{}}] {} of {}\x1b[K", std::string(done * width / total, '#'),
             width, format_bytes(done), format_bytes(total));
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace graft::cli
