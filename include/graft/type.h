#pragma once

#include <optional>
#include <string>

#include "graft/dim.h"
#include "graft/dtype.h"

namespace graft {

/// What is known of a value's type. The default says nothing.
struct Type {
  DType dtype = DType::undefined;
  std::optional<Shape> shape = {};
  /// The serialized ONNX type of a sequence, map, optional or sparse value; empty for a tensor.
  std::string non_tensor = {};

  friend bool operator==(const Type&, const Type&) = default;
};

/// As in ONNX's text syntax: "float[B,S,64]".
std::string to_string(const Type& type);

}  // namespace graft
