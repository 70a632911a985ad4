#pragma once

#include <filesystem>

#include "base/strings.h"

namespace graft {

/// The extension decides between ONNX's text syntax and protobuf.
inline bool is_text_model(const std::filesystem::path& path) {
  return lowercase(path.string()).ends_with(".onnxtxt");
}

inline bool is_model_file(const std::filesystem::path& path) {
  return equal_ignoring_case(path.extension().string(), ".onnx") || is_text_model(path);
}

}  // namespace graft
