#include <fcntl.h>

#include <array>
#include <csignal>
#include <thread>

#include "platform/posix.h"
#include "platform/signals.h"

namespace graft {
namespace {

std::array<int, 2> signal_pipe;

// A handler may do next to nothing, so it only wakes a thread.
void forward_signal(int number) {
  const int saved = errno;
  [[maybe_unused]] const ssize_t sent = ::write(signal_pipe[1], &number, sizeof number);
  errno = saved;
}

void await_signal(void (*last_words)()) {
  int number = 0;
  while (::read(signal_pipe[0], &number, sizeof number) != sizeof number) continue;
  last_words();
  std::signal(number, SIG_DFL);
  std::raise(number);
}

}  // namespace

void before_ending_on_request(void (*last_words)()) {
  if (::pipe(signal_pipe.data()) != 0) throw_last_error("a pipe", "create it");
  for (const int descriptor : signal_pipe) ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  std::thread(await_signal, last_words).detach();
  // One that is ignored, as under nohup, stays ignored.
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(number, forward_signal) == SIG_IGN) std::signal(number, SIG_IGN);
}

void survive_file_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

}  // namespace graft
