#pragma once

#include <string>
#include <vector>

namespace graft::cli {

/// `GRAFT_PYTHON`, or else the interpreter beside this program, or else `python3`.
std::string python_interpreter();

/// Replaces this process with `python -m onnx_graft words...`.
int hand_over_to_python(const std::vector<std::string>& words);

}  // namespace graft::cli
