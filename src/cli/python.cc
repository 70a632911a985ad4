#include "cli/python.h"

#include "platform/file_system.h"
#include "platform/process.h"

namespace graft::cli {

std::string python_interpreter() {
  if (const auto chosen = environment_variable("GRAFT_PYTHON")) return *chosen;
  return program_beside_this_one("python").value_or("python3").string();
}

int hand_over_to_python(const std::vector<std::string>& words) {
  std::vector<std::string> command = {python_interpreter(), "-m", "onnx_graft"};
  command.insert(command.end(), words.begin(), words.end());
  throw_system_error(command[0], "run it, and graft " + words[0] + " needs Python",
                     become_command(command));
}

}  // namespace graft::cli
