#include "cli/progress_bar.h"

#include <fmt/core.h>
#include <unistd.h>

#include <utility>

#include "ir/strings.h"

namespace graft::cli {
namespace {

constexpr std::chrono::milliseconds kFirstDraw(300);
constexpr std::chrono::milliseconds kRedraw(100);
constexpr uint64_t kWidth = 30;

}  // namespace

ProgressBar::ProgressBar()
    : enabled_(::isatty(STDERR_FILENO) != 0), next_draw_(Clock::now() + kFirstDraw) {}

void ProgressBar::update(uint64_t done, uint64_t total) {
  if (done >= total) clear();
  if (!enabled_ || done >= total || Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + kRedraw;
  visible_ = true;
  fmt::print(stderr, "\rwriting [{:<{}}] {} of {}\x1b[K", std::string(done * kWidth / total, '#'),
             kWidth, format_bytes(done), format_bytes(total));
}

void ProgressBar::clear() {
  if (std::exchange(visible_, false)) std::fputs("\r\x1b[K", stderr);
}

}  // namespace graft::cli
