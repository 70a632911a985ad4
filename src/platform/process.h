#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

// This process, and those that it starts. A command's first word is looked up on the search path.
namespace graft {

class Handle;

std::optional<std::string> environment_variable(const char* name);

/// The program called `name` in the folder of the one that is running, if there is one.
std::optional<std::filesystem::path> program_beside_this_one(const std::string& name);

/// How a command ended. It succeeded if all of this is zero.
struct CommandEnd {
  /// Why it could not be started.
  std::error_code not_started;
  /// The signal that ended it.
  int signal = 0;
  int exit_status = 0;
};

/// Runs a command to its end. All that it prints goes to the file `log`.
CommandEnd run_command(std::vector<std::string> command, const std::filesystem::path& log);

/// A command that runs beside this process and exchanges lines with it, on its standard input and
/// output. It is killed when this object goes.
class Companion {
 public:
  /// Its standard error goes to the file `log`. Throws `Error` if it cannot be started.
  Companion(std::vector<std::string> command, const std::filesystem::path& log);
  Companion(const Companion&) = delete;
  Companion& operator=(const Companion&) = delete;
  ~Companion();

  /// If it has ended, the next `receive` says so.
  void send(const std::string& line);
  /// Its next line, or nothing if it has ended. `while_waiting` is called several times a second,
  /// and may throw.
  std::optional<std::string> receive(const std::function<void()>& while_waiting);
  /// For when it has ended.
  CommandEnd end();

 private:
  std::unique_ptr<Handle> channel_;
  int64_t process_ = 0;
  std::string received_;
};

/// Lets a command take this process's place. It returns only to say why it could not.
std::error_code become_command(std::vector<std::string> command);

/// Sets the system's allocator up for millions of small objects.
void tune_system_allocator();

}  // namespace graft
