#include "cli/python.h"

#include "platform/file_system.h"
#include "platform/interpreter.h"
#include "platform/process.h"

namespace graft::cli {

int hand_over_to_python(const std::vector<std::string>& words) {
  std::vector<std::string> command = {default_python(), "-m", "onnx_graft"};
  command.insert(command.end(), words.begin(), words.end());
  throw_system_error(command[0], "run it, and graft " + words[0] + " needs Python",
                     become_command(command));
}

}  // namespace graft::cli
