#pragma once

#include <string>

// The Python that runs models for graft.
namespace graft {

/// The one that has loaded graft, or else `GRAFT_PYTHON`, or else the one beside this program, or
/// else `python3`.
std::string default_python();

/// For the Python module, when it is imported.
void set_host_python(std::string executable);

}  // namespace graft
