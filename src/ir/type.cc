#include "graft/type.h"

namespace graft {

std::string to_string(const Type& type) {
  if (!type.non_tensor.empty()) return "non-tensor";
  const std::string element = type.dtype == DType::undefined ? "?" : to_string(type.dtype);
  if (!type.shape) return element + "[...]";
  return type.shape->empty() ? element : element + to_string(*type.shape);
}

}  // namespace graft
