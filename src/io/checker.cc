#include "io/checker.h"

#include <onnx/checker.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "io/proto.h"
#include "ir/walk.h"

namespace graft {
namespace {

bool is_experimental(const std::string& op_type) {
  onnx::NodeProto node;
  node.set_op_type(op_type);
  return onnx::checker::check_is_experimental_op(node);
}

}  // namespace

std::optional<std::string> checker_objection(const Model& model) {
  // The checker lets these pass, but prints a notice, which a library must not.
  for (const auto& [op_type, count] : count_operators(model))
    if (is_experimental(op_type)) return std::nullopt;

  // It takes a location that starts with # for memory, and looks for no file.
  const auto place = [](const Tensor& tensor, onnx::TensorProto& out, bool /*in_attribute*/) {
    if (tensor.dtype() == DType::string || tensor.size() == 0) {
      embed_elements(tensor, out);
    } else {
      refer_to("#", 0, tensor.byte_size(), out);
    }
  };
  onnx::ModelProto proto;
  if (!proto.ParseFromString(encode_model(model, place))) return std::nullopt;
  try {
    onnx::checker::check_model(proto);
    return std::nullopt;
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

bool checker_knows(const std::string& op_type, int64_t opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      op_type, static_cast<int>(std::min<int64_t>(opset, INT32_MAX)), "");
  return (schema && !schema->Deprecated()) || is_experimental(op_type);
}

}  // namespace graft
