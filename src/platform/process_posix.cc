#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cstdlib>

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
  const std::vector<char*> words = argument_vector(command);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return {.not_started = {error, std::generic_category()}};

  int status = 0;
  while (::waitpid(child, &status, 0) < 0)
    if (errno != EINTR) throw_last_error(command[0], "wait for it");
  if (WIFSIGNALED(status)) return {.signal = WTERMSIG(status)};
  return {.exit_status = WEXITSTATUS(status)};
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
