#pragma once

#include <string>
#include <vector>

namespace graft::cli {

/// Replaces this process with `python -m onnx_graft words...`.
int hand_over_to_python(const std::vector<std::string>& words);

}  // namespace graft::cli
