#include "cli/python.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "platform/file.h"

namespace graft::cli {

std::string python_interpreter() {
  if (const char* chosen = std::getenv("GRAFT_PYTHON")) return chosen;
  std::error_code error;
  const auto sibling =
      std::filesystem::read_symlink("/proc/self/exe", error).replace_filename("python");
  return !error && ::access(sibling.c_str(), X_OK) == 0 ? sibling.string() : "python3";
}

int hand_over_to_python(const std::vector<std::string>& words) {
  std::vector<std::string> command = {python_interpreter(), "-m", "onnx_graft"};
  command.insert(command.end(), words.begin(), words.end());
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  ::execvp(pointers[0], pointers.data());
  throw_system_error(command[0], "run it, and graft " + words[0] + " needs Python");
}

}  // namespace graft::cli
