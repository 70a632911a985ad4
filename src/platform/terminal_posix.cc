#include <sys/ioctl.h>
#include <unistd.h>

#include "platform/terminal.h"

namespace graft {

bool errors_go_to_terminal() { return ::isatty(STDERR_FILENO) != 0; }

std::optional<unsigned> terminal_columns() {
  winsize size{};
  if (::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_col == 0) return std::nullopt;
  return size.ws_col;
}

}  // namespace graft
