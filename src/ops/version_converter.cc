#include "ops/version_converter.h"

#include <onnx/version_converter/convert.h>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/proto.h"

namespace graft {
namespace {

// The converter reads axes and sizes, which are short.
constexpr int64_t kLongestShownConstant = 64;
constexpr int64_t kIrVersionWithFunctions = 8;

const onnx::OpSchema* schema_of(const Node& node) {
  return onnx::OpSchemaRegistry::Schema(node.op_type,
                                        static_cast<int>(node.graph().opsets().version()));
}

onnx::TypeProto proto_of(Type type) {
  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis)
    if (Dim& size = (*type.shape)[axis]; !size.value()) size = Dim::named(to_string(size));
  onnx::TypeProto proto;
  type_to_proto(type, proto);
  return proto;
}

onnx::NodeProto proto_of(const Node& node) {
  if (!node.subgraphs().empty()) throw Error("it holds a graph");
  onnx::NodeProto proto;
  proto.set_op_type(node.op_type);
  for (size_t slot = 0; slot < node.input_count(); ++slot)
    proto.add_input(node.input(slot) ? text("input_{}", slot) : "");
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    proto.add_output(node.output(slot) ? text("output_{}", slot) : "");
  for (const Attribute& attribute : node.attributes)
    attribute_to_proto(attribute, *proto.add_attribute());
  return proto;
}

onnx::ModelProto empty_model(int64_t opset) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersionWithFunctions);
  model.add_opset_import()->set_version(opset);
  model.mutable_graph()->set_name("node");
  return model;
}

void describe(onnx::ValueInfoProto& info, const std::string& name, const Type& type) {
  info.set_name(name);
  *info.mutable_type() = proto_of(type);
}

// Without the place in ONNX's sources, and the condition that failed there.
std::string complaint_in(std::string_view message) {
  constexpr std::string_view kEnd = "failed: ";
  if (const size_t end = message.find(kEnd); end != std::string_view::npos)
    message.remove_prefix(end + kEnd.size());
  return printable(trimmed(message));
}

// Empty if too little is known of it.
std::string spelling_of(const Type& type) {
  if (type.non_tensor.empty())
    return type.dtype == DType::undefined ? "" : text("tensor({})", type.dtype);
  try {
    return *onnx::Utils::DataTypeUtils::ToType(proto_of(type));
  } catch (const std::exception&) {
    return {};
  }
}

bool permits(const std::vector<onnx::OpSchema::FormalParameter>& formals, size_t slot,
             const std::string& spelling) {
  return spelling.empty() || formals.empty() ||
         std::ranges::any_of(formals[std::min(slot, formals.size() - 1)].GetTypes(),
                             [&](onnx::DataType type) { return *type == spelling; });
}

}  // namespace

Substitute converted_by_onnx(const NodeFacts& view, const std::vector<Type>& outputs, int64_t from,
                             int64_t to) {
  onnx::ModelProto model = empty_model(from);
  onnx::GraphProto& graph = *model.mutable_graph();
  const onnx::NodeProto& node = *graph.add_node() = proto_of(view.node);
  Substitute result;
  for (int slot = 0; slot < node.input_size(); ++slot) {
    const auto place = static_cast<size_t>(slot);
    const Tensor* tensor = view.constant(place);
    if (slot > 0 && tensor && is_integer(tensor->dtype()) &&
        tensor->size() <= kLongestShownConstant) {
      onnx::TensorProto& stored = *graph.add_initializer();
      describe_tensor(*tensor, stored);
      embed_elements(*tensor, stored);
      stored.set_name(node.input(slot));
    } else if (view.node.input(place)) {
      describe(*graph.add_input(), node.input(slot), view.input(place).type);
      result.arguments.push_back(view.node.input(place));
    }
  }
  for (int slot = 0; slot < node.output_size(); ++slot)
    if (!node.output(slot).empty())
      describe(*graph.add_output(), node.output(slot), outputs[static_cast<size_t>(slot)]);

  // Making one copies every schema, and `ConvertVersion` makes one for each call.
  static const onnx::version_conversion::DefaultVersionConverter converter;
  try {
    model = converter.convert_version(model, onnx::OpSetID(from), onnx::OpSetID(to));
  } catch (const std::exception& error) {
    throw Error(complaint_in(error.what()));
  }
  model.mutable_graph()->clear_value_info();
  result.model = parse_model(model.SerializeAsString());
  result.graph = &result.model->graph();
  return result;
}

bool has_schema_body(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  const auto opset = static_cast<int>(node.graph().opsets().version());
  return schema && (schema->HasContextDependentFunctionWithOpsetVersion(opset) ||
                    (schema->HasFunction() && schema->GetFunction(opset)));
}

Substitute schema_body(const NodeFacts& view) {
  const Node& node = view.node;
  const onnx::OpSchema& schema = *schema_of(node);
  const auto opset = static_cast<int>(view.opset());
  onnx::ModelProto model = empty_model(opset);
  onnx::FunctionProto& function = *model.add_functions();
  onnx::NodeProto call = proto_of(node);
  for (const auto& [name, attribute] : schema.attributes())
    if (!node.attribute(name) && attribute.default_value.has_type())
      *call.add_attribute() = attribute.default_value;

  if (schema.HasContextDependentFunctionWithOpsetVersion(opset)) {
    std::vector<onnx::TypeProto> types;
    for (size_t slot = 0; slot < node.input_count(); ++slot) {
      if (node.input(slot) && view.input(slot).type == Type{})
        throw Error(text("its definition depends on the unknown type of {}", node.input(slot)));
      types.push_back(proto_of(view.input(slot).type));
    }
    if (!schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types),
                                              function, opset))
      throw Error("ONNX has no definition of it for these inputs");
  } else {
    function = *schema.GetFunction(opset);
  }
  // A builder may declare optional outputs that its nodes do not make.
  while (std::cmp_greater(function.output_size(), node.output_count()))
    function.mutable_output()->RemoveLast();
  // The call is there so that its attributes, and the defaults, are read as any others are.
  call.clear_input();
  call.clear_output();
  *model.mutable_graph()->add_node() = call;

  Substitute result{parse_model(model.SerializeAsString())};
  result.graph = result.model->functions.front()->body;
  result.arguments = node.inputs();
  result.attributes = result.model->graph().nodes().front()->attributes;
  return result;
}

std::optional<std::string> type_violation(const NodeFacts& view, const std::vector<Type>& outputs) {
  const Node& node = view.node;
  const onnx::OpSchema* schema = schema_of(node);
  if (!schema) return std::nullopt;
  for (size_t slot = 0; slot < node.input_count(); ++slot)
    if (const Type& type = view.input(slot).type;
        !type.non_tensor.empty() && !permits(schema->inputs(), slot, spelling_of(type)))
      return text("{} cannot take a {} in opset {}", node.op(), spelling_of(type), view.opset());
  for (size_t slot = 0; slot < outputs.size(); ++slot)
    if (const std::string spelling = spelling_of(outputs[slot]);
        node.output(slot) && !permits(schema->outputs(), slot, spelling))
      return text("{} cannot give a {} in opset {}", node.op(), spelling, view.opset());
  return std::nullopt;
}

}  // namespace graft
