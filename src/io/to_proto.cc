// Builds a ModelProto from the IR.
#include <algorithm>

#include "io/limits.h"
#include "io/proto.h"

namespace graft {
namespace {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

const std::string& name_of(const Value* value) {
  static const std::string omitted;
  return value ? value->name : omitted;
}

void append_message(std::string& out, uint32_t field,
                    const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  if (size > wire::kLargestMessage) throw Error("a tensor is over protobuf's 2 GiB limit");
  wire::append_header(out, field, size);
  out.resize(out.size() + size);
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(&out[out.size() - size]));
}

void write(const Opsets& opsets, Repeated<onnx::OperatorSetIdProto>& protos) {
  for (const Opsets::Import& import : opsets.imports) {
    onnx::OperatorSetIdProto& proto = *protos.Add();
    proto.ParseFromString(import.carried);
    if (!import.domain.empty()) proto.set_domain(import.domain);
    proto.set_version(import.version);
  }
}

/// An entry of `value_info`: a value, or else a stray.
struct Listed {
  uint32_t position;
  const Value* value;
  const std::string* stray;
};

std::vector<Listed> value_infos_of(const Graph& graph) {
  std::vector<Listed> listed;
  const auto add = [&](const Value* value) {
    if (value && value->listed_at) listed.push_back({*value->listed_at, value, nullptr});
  };
  for (const Value* value : graph.inputs()) add(value);
  for (const Value* value : graph.initializers()) add(value->is_input() ? nullptr : value);
  for (const Node* node : graph.nodes())
    for (size_t slot = 0; slot < node->output_count(); ++slot) add(node->output(slot));
  for (const Graph::StrayInfo& stray : graph.stray_infos)
    listed.push_back({stray.listed_at, nullptr, &stray.serialized});
  std::ranges::sort(listed, {}, [](const Listed& entry) {
    return std::pair(entry.position, entry.value ? entry.value->id() : UINT32_MAX);
  });
  return listed;
}

class Writer {
 public:
  explicit Writer(const PlaceTensor& place) : place_(place) {}

  // The same bytes as protobuf would give, but with the bulk serialized one message at a time.
  void append_main_graph(const Graph& graph, std::string& out) {
    using wire::Bulk;
    onnx::GraphProto proto;
    write_all_but_bulk(graph, proto);
    const std::string rest = proto.SerializeAsString();

    onnx::NodeProto node_proto;
    for (const Node* node : graph.nodes()) {
      write_node(*node, node_proto);
      append_message(out, Bulk::kNode, node_proto);
    }
    out += wire::fields_between(rest, Bulk::kNode, Bulk::kInitializer);
    onnx::TensorProto tensor_proto;
    for (const Value* value : graph.initializers()) {
      if (!value->initializer()) continue;
      tensor_proto.Clear();
      write_tensor(*value->initializer(), tensor_proto, &value->name);
      append_message(out, Bulk::kInitializer, tensor_proto);
    }
    out += wire::fields_between(rest, Bulk::kInitializer + 1, Bulk::kValueInfo);
    for (const Listed& entry : value_infos_of(graph)) {
      const std::string info = serialized(entry);
      wire::append_header(out, Bulk::kValueInfo, info.size());
      out += info;
    }
    out += wire::fields_between(rest, Bulk::kValueInfo + 1);
  }

  void write_function(const Function& function, onnx::FunctionProto& proto) {
    proto.ParseFromString(function.carried);
    proto.set_name(function.name);
    if (!function.domain.empty()) proto.set_domain(function.domain);
    if (!function.overload.empty()) proto.set_overload(function.overload);
    write(function.opsets, *proto.mutable_opset_import());
    for (const std::string& name : function.parameters) proto.add_attribute(name);
    for (const Attribute& held : function.defaults)
      write_attribute(held, *proto.add_attribute_proto());
    const Graph& body = *function.body;
    for (const Value* value : body.inputs()) proto.add_input(value->name);
    for (const Node* node : body.nodes()) write_node(*node, *proto.add_node());
    for (const Value* value : body.sink().inputs()) proto.add_output(name_of(value));
    for (const Listed& entry : value_infos_of(body))
      proto.add_value_info()->ParseFromString(serialized(entry));
  }

  void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto) {
    using Proto = onnx::AttributeProto;
    proto.ParseFromString(attribute.carried);
    proto.set_name(attribute.name);
    if (!attribute.reference.empty()) proto.set_ref_attr_name(attribute.reference);
    const Overloaded store{[&](std::monostate) { return proto.type(); },
                           [&](int64_t number) {
                             proto.set_i(number);
                             return Proto::INT;
                           },
                           [&](float number) {
                             proto.set_f(number);
                             return Proto::FLOAT;
                           },
                           [&](const std::string& bytes) {
                             proto.set_s(bytes);
                             return Proto::STRING;
                           },
                           [&](const Tensor& tensor) {
                             write_tensor(tensor, *proto.mutable_t(), nullptr);
                             return Proto::TENSOR;
                           },
                           [&](const SparseTensor& tensor) {
                             write_tensor(tensor, *proto.mutable_sparse_tensor(), nullptr);
                             return Proto::SPARSE_TENSOR;
                           },
                           [&](const Graph* graph) {
                             write_graph(*graph, *proto.mutable_g());
                             return Proto::GRAPH;
                           },
                           [&](const Ints& list) {
                             proto.mutable_ints()->Add(list.begin(), list.end());
                             return Proto::INTS;
                           },
                           [&](const std::vector<float>& list) {
                             proto.mutable_floats()->Add(list.begin(), list.end());
                             return Proto::FLOATS;
                           },
                           [&](const std::vector<std::string>& list) {
                             for (const std::string& bytes : list) proto.add_strings(bytes);
                             return Proto::STRINGS;
                           },
                           [&](const std::vector<Tensor>& list) {
                             for (const Tensor& tensor : list)
                               write_tensor(tensor, *proto.add_tensors(), nullptr);
                             return Proto::TENSORS;
                           },
                           [&](const std::vector<SparseTensor>& list) {
                             for (const SparseTensor& t : list)
                               write_tensor(t, *proto.add_sparse_tensors(), nullptr);
                             return Proto::SPARSE_TENSORS;
                           },
                           [&](const std::vector<Graph*>& list) {
                             for (const Graph* graph : list)
                               write_graph(*graph, *proto.add_graphs());
                             return Proto::GRAPHS;
                           }};
    if (const auto type = std::visit(store, attribute.value); type != Proto::UNDEFINED)
      proto.set_type(type);
  }

 private:
  void write_all_but_bulk(const Graph& graph, onnx::GraphProto& proto) {
    proto.ParseFromString(graph.carried);
    if (!graph.name.empty()) proto.set_name(graph.name);
    for (const Value* value : graph.inputs())
      proto.add_input()->ParseFromString(serialized(value->name, value->declared));
    for (const Value* value : graph.initializers())
      if (const SparseTensor* sparse = value->sparse_initializer())
        write_tensor(*sparse, *proto.add_sparse_initializer(), &value->name);
    for (size_t slot = 0; slot < graph.sink().input_count(); ++slot)
      proto.add_output()->ParseFromString(
          serialized(name_of(graph.sink().input(slot)), graph.output_declarations[slot]));
  }

  void write_graph(const Graph& graph, onnx::GraphProto& proto) {
    // Inlining can nest graphs more deeply than the input did.
    size_t depth = 0;
    for (const Node* parent = graph.parent(); parent; parent = parent->graph().parent()) ++depth;
    if (depth > kDeepestNesting) refuse_deep_nesting();
    write_all_but_bulk(graph, proto);
    for (const Node* node : graph.nodes()) write_node(*node, *proto.add_node());
    for (const Value* value : graph.initializers())
      if (value->initializer())
        write_tensor(*value->initializer(), *proto.add_initializer(), &value->name);
    for (const Listed& entry : value_infos_of(graph))
      proto.add_value_info()->ParseFromString(serialized(entry));
  }

  std::string serialized(const Listed& entry) {
    return entry.value ? serialized(entry.value->name, entry.value->declared) : *entry.stray;
  }

  // A `ValueInfoProto`. An unchanged type keeps its own spelling and denotations.
  std::string serialized(const std::string& name, const Declaration& declared) {
    std::string info;
    wire::append_header(info, onnx::ValueInfoProto::kNameFieldNumber, name.size());
    info += name;
    if (types_.of(declared.carried) == declared.type) return std::move(info) + declared.carried;
    onnx::ValueInfoProto proto;
    proto.ParseFromString(declared.carried);
    type_to_proto(declared.type, *proto.mutable_type());
    proto.AppendToString(&info);
    return info;
  }

  void write_node(const Node& node, onnx::NodeProto& proto) {
    proto.ParseFromString(node.carried);
    proto.set_op_type(node.op_type);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    if (!node.overload.empty()) proto.set_overload(node.overload);
    if (!node.name.empty()) proto.set_name(node.name);
    for (size_t slot = 0; slot < node.input_count(); ++slot)
      proto.add_input(name_of(node.input(slot)));
    for (size_t slot = 0; slot < node.output_count(); ++slot)
      proto.add_output(name_of(node.output(slot)));
    for (const Attribute& held : node.attributes) write_attribute(held, *proto.add_attribute());
  }

  // A tensor without a name is held by an attribute.
  void write_tensor(const Tensor& tensor, onnx::TensorProto& proto, const std::string* name) const {
    describe_tensor(tensor, proto);
    if (name) proto.set_name(*name);
    if (is_readable(tensor)) place_(tensor, proto, name == nullptr);
  }

  void write_tensor(const SparseTensor& tensor, onnx::SparseTensorProto& proto,
                    const std::string* name) const {
    write_tensor(tensor.values, *proto.mutable_values(), name);
    write_tensor(tensor.indices, *proto.mutable_indices(), nullptr);
    proto.mutable_dims()->Add(tensor.shape.begin(), tensor.shape.end());
  }

  const PlaceTensor& place_;
  DeclaredTypes types_;
};

}  // namespace

std::string encode_model(const Model& model, const PlaceTensor& place) {
  onnx::ModelProto proto;
  proto.ParseFromString(model.carried);
  if (model.ir_version != 0) proto.set_ir_version(model.ir_version);
  write(model.opsets, *proto.mutable_opset_import());
  for (const auto& [key, value] : model.metadata) {
    onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }
  place_training_data(model, place, proto);
  Writer writer(place);
  std::string out;
  if (model.file) out.reserve(std::min(model.file->size(), wire::kMostReserved));
  writer.append_main_graph(model.graph(), out);
  for (const auto& function : model.functions)
    writer.write_function(*function, *proto.add_functions());

  if (proto.ByteSizeLong() > wire::kLargestMessage)
    throw Error("the model's functions and metadata are over protobuf's 2 GiB limit");
  const std::string rest = proto.SerializeAsString();
  std::string head = wire::fields_between(rest, 1, wire::Bulk::kGraph);
  wire::append_header(head, wire::Bulk::kGraph, out.size());
  out.insert(0, head).append(wire::fields_between(rest, wire::Bulk::kGraph + 1));
  return out;
}

void attribute_to_proto(const Attribute& attribute, onnx::AttributeProto& proto) {
  const PlaceTensor embed = [](const Tensor& tensor, onnx::TensorProto& out, bool) {
    embed_elements(tensor, out);
  };
  Writer(embed).write_attribute(attribute, proto);
}

}  // namespace graft
