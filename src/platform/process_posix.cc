#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <utility>

#include "platform/posix.h"
#include "platform/process.h"

#ifdef __GLIBC__
#include <malloc.h>
#else
extern char** environ;
#endif

namespace graft {
namespace {

namespace fs = std::filesystem;

std::vector<char*> argument_vector(std::vector<std::string>& command) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  return words;
}

// Without a `channel`, the output goes to the log too.
std::error_code start(std::vector<std::string>& command, const fs::path& log,
                      std::optional<int> channel, pid_t& child) {
  const std::vector<char*> words = argument_vector(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (channel) posix_spawn_file_actions_adddup2(&actions, *channel, STDIN_FILENO);
  posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, channel ? STDIN_FILENO : STDERR_FILENO, STDOUT_FILENO);
  const int error = ::posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  return {error, std::generic_category()};
}

// A program that ignores SIGCHLD cannot learn how a child ended.
CommandEnd wait_for(pid_t child) {
  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR) return {.exit_status = -1};
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.exit_status = WEXITSTATUS(status)};
}

}  // namespace

std::optional<std::string> environment_variable(const char* name) {
  if (const char* value = std::getenv(name)) return value;
  return std::nullopt;
}

std::optional<fs::path> program_beside_this_one(const std::string& name) {
  std::error_code error;
  fs::path program = fs::read_symlink("/proc/self/exe", error).replace_filename(name);
  if (error || ::access(program.c_str(), X_OK) != 0) return std::nullopt;
  return program;
}

CommandEnd run_command(std::vector<std::string> command, const fs::path& log) {
  pid_t child = 0;
  if (const std::error_code error = start(command, log, std::nullopt, child))
    return {.not_started = error};
  return wait_for(child);
}

// A socket, unlike a pipe, can be written to with no risk of SIGPIPE.
Companion::Companion(std::vector<std::string> command, const fs::path& log) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_last_error(command[0], "run it");
  channel_ = std::make_unique<Handle>(ends[0]);
  const Handle theirs(ends[1]);
  pid_t child = 0;
  if (const std::error_code error = start(command, log, theirs.descriptor(), child))
    throw_system_error(command[0], "run it", error);
  process_ = child;
}

Companion::~Companion() {
  if (process_ == 0) return;
  ::kill(static_cast<pid_t>(process_), SIGKILL);
  end();
}

void Companion::send(const std::string& line) {
  const std::string whole = line + "\n";
  for (std::string_view rest = whole; !rest.empty();) {
    const ssize_t sent = ::send(channel_->descriptor(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    if (sent > 0) rest.remove_prefix(static_cast<size_t>(sent));
  }
}

std::optional<std::string> Companion::receive(const std::function<void()>& while_waiting) {
  constexpr int kWaitMilliseconds = 100;
  std::array<char, 1 << 16> buffer{};
  while (received_.find('\n') == std::string::npos) {
    pollfd channel{channel_->descriptor(), POLLIN, 0};
    while (::poll(&channel, 1, kWaitMilliseconds) <= 0) while_waiting();
    const ssize_t count = ::read(channel.fd, buffer.data(), buffer.size());
    if (count == 0 || (count < 0 && errno != EINTR)) return std::nullopt;
    if (count > 0) received_.append(buffer.data(), static_cast<size_t>(count));
  }
  std::string line = received_.substr(0, received_.find('\n'));
  received_.erase(0, line.size() + 1);
  return line;
}

CommandEnd Companion::end() {
  return process_ == 0 ? CommandEnd() : wait_for(static_cast<pid_t>(std::exchange(process_, 0)));
}

std::error_code become_command(std::vector<std::string> command) {
  const std::vector<char*> words = argument_vector(command);
  ::execvp(words[0], words.data());
  return last_error();
}

void tune_system_allocator() {
#ifdef __GLIBC__
  // Merging glibc's fast bins again and again costs more than they save.
  ::mallopt(M_MXFAST, 0);
#endif
}

}  // namespace graft
