#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace CLI {
class App;
}

namespace graft::cli {

/// The little of CLI11 that commands need. Its header is slow to compile, so one file has it.
/// Names are as CLI11 takes them ("-o,--output", or "MODEL"); those with `_` also answer to `-`.
class Arguments {
 public:
  explicit Arguments(CLI::App& app) : app_(app) {}

  void flag(const std::string& names, bool& target, const std::string& help);
  void option(const std::string& names, std::string& target, const std::string& help,
              bool required = false);
  /// A positive number.
  void option(const std::string& names, int64_t& target, const std::string& help);
  /// May be given several times.
  void option(const std::string& names, std::vector<std::string>& target, const std::string& help);
  /// For graft's own use. The help leaves it out.
  void hidden_option(const std::string& names, std::string& target);
  /// Takes a declared option off the command line. It keeps its default, or else gets `value`.
  void withdraw(const std::string& name, const std::string& value = {});

 private:
  CLI::App& app_;
};

class Command {
 public:
  virtual ~Command() = default;
  virtual void declare(Arguments& arguments) = 0;
  /// Returns the exit status.
  virtual int run() = 0;

  /// The command line, from the command's name on. It is set before `run`.
  std::vector<std::string> words;
};

struct CommandEntry {
  std::string name;
  std::string help;
  /// Null for a command that the Python package carries out.
  std::unique_ptr<Command> (*make)();
};

/// Parses the command line and runs what it names. Throws `UsageError`.
int dispatch(const std::vector<CommandEntry>& commands, const std::vector<std::string>& words);

std::unique_ptr<Command> apply_command();
std::unique_ptr<Command> simplify_command();
std::unique_ptr<Command> extract_command();
std::unique_ptr<Command> inspect_command();
std::unique_ptr<Command> list_command();

}  // namespace graft::cli
