#include "ops/signature.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <mutex>

#include "io/attribute_proto.h"

namespace graft {
namespace {

AttributeValue kind_of(onnx::AttributeProto::AttributeType type) {
  switch (type) {
    case onnx::AttributeProto::INT:
      return int64_t{};
    case onnx::AttributeProto::FLOAT:
      return float{};
    case onnx::AttributeProto::STRING:
      return std::string();
    case onnx::AttributeProto::INTS:
      return Ints();
    case onnx::AttributeProto::FLOATS:
      return std::vector<float>();
    case onnx::AttributeProto::STRINGS:
      return std::vector<std::string>();
    default:
      return {};
  }
}

Signature signature_of(const onnx::OpSchema& schema) {
  Signature signature{static_cast<size_t>(schema.min_input()),
                      static_cast<size_t>(schema.max_input()),
                      static_cast<size_t>(schema.max_output())};
  for (const auto& [name, attribute] : schema.attributes()) {
    Signature::Parameter& parameter = signature.attributes[name];
    parameter.kind = kind_of(attribute.type);
    if (attribute.default_value.has_type())
      parameter.fallback = attribute_from_proto(attribute.default_value).value;
  }
  return signature;
}

}  // namespace

const Signature* find_signature(OpId op, int64_t version) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      std::string(op.type), static_cast<int>(std::min<int64_t>(version, INT32_MAX)),
      std::string(op.domain));
  if (!schema) return nullptr;
  static std::mutex mutex;
  static std::map<const onnx::OpSchema*, Signature> known;
  const std::scoped_lock lock(mutex);
  if (!known.contains(schema)) known.emplace(schema, signature_of(*schema));
  return &known.at(schema);
}

std::vector<std::string> standard_operators() {
  std::vector<std::string> names;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas())
    if (schema.domain().empty()) names.push_back(schema.Name());
  std::ranges::sort(names);
  return names;
}

}  // namespace graft
