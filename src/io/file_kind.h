#pragma once

#include <filesystem>

#include "base/strings.h"

namespace graft {

/// The extension decides between ONNX's text syntax and protobuf.
inline bool is_text_model(const std::filesystem::path& path) {
  return lowercase(path.string()).ends_with(".onnxtxt");
}

}  // namespace graft
