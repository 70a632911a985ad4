#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

// This process, and those that it starts. A command's first word is looked up on the search path.
namespace graft {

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

/// Lets a command take this process's place. It returns only to say why it could not.
std::error_code become_command(std::vector<std::string> command);

/// Sets the system's allocator up for millions of small objects.
void tune_system_allocator();

}  // namespace graft
