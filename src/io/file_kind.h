#pragma once

#include <string>

#include "base/strings.h"

namespace graft {

/// The extension decides between ONNX's text syntax and protobuf.
inline bool is_text_model(const std::string& path) { return lowercase(path).ends_with(".onnxtxt"); }

}  // namespace graft
