#pragma once

#include <cstdint>

#include "graft/model.h"

namespace graft {

/// The opset that introduced the definition which `opsets` selects; 0 if ONNX has none.
int64_t definition_version(OpId op, const Opsets& opsets);

}  // namespace graft
