#include "platform/interpreter.h"

#include <utility>

#include "platform/process.h"

namespace graft {
namespace {

std::string& host_python() {
  static std::string executable;
  return executable;
}

}  // namespace

std::string default_python() {
  if (!host_python().empty()) return host_python();
  if (const auto chosen = environment_variable("GRAFT_PYTHON")) return *chosen;
  return program_beside_this_one("python").value_or("python3").string();
}

void set_host_python(std::string executable) { host_python() = std::move(executable); }

}  // namespace graft
