#include "ops/schema_version.h"

#include <onnx/defs/schema.h>

#include <algorithm>

namespace graft {

int64_t definition_version(OpId op, const Opsets& opsets) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      std::string(op.type),
      static_cast<int>(std::min<int64_t>(opsets.version(op.domain), INT32_MAX)),
      std::string(op.domain));
  return schema ? schema->SinceVersion() : 0;
}

}  // namespace graft
