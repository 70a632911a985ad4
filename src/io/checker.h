#pragma once

#include <optional>
#include <string>

#include "graft/model.h"

// What `onnx.checker` says, asked of the same code in ONNX's C++ library.
namespace graft {

/// Why the checker refuses the model, if it does. It reads no weights, but it copies the graph.
/// This is the default check, without shape inference.
std::optional<std::string> checker_objection(const Model& model);

/// Whether the checker accepts an operator of this name in the default domain.
bool checker_knows(const std::string& op_type, int64_t opset);

}  // namespace graft
