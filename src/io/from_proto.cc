// Builds the IR from a ModelProto, and refuses one that is not a graph.
#include <algorithm>
#include <span>

#include "base/string_map.h"
#include "graft/error.h"
#include "graft/text.h"
#include "io/limits.h"
#include "io/proto.h"
#include "ir/calls.h"
#include "ir/walk.h"

// Moves a string out of a message. An empty one stays, so that its presence is carried.
#define TAKE(message, field)                       \
  [&] {                                            \
    std::string taken((message).field());          \
    if (!taken.empty()) (message).clear_##field(); \
    return taken;                                  \
  }()

namespace graft {
namespace {

template <class Repeated>
void release(Repeated* field) {
  Repeated().Swap(field);
}

template <class Repeated, class Convert>
auto convert_all(Repeated* field, Convert convert) {
  std::vector<decltype(convert(*field->begin()))> converted;
  converted.reserve(static_cast<size_t>(field->size()));
  for (auto& item : *field) converted.push_back(convert(item));
  release(field);
  return converted;
}

Opsets take_opsets(google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>* field) {
  return {convert_all(field, [](onnx::OperatorSetIdProto& proto) {
    Opsets::Import import{TAKE(proto, domain), proto.version()};
    proto.clear_version();
    import.carried = proto.SerializeAsString();
    return import;
  })};
}

/// The messages of a repeated field, and then those that are still serialized.
template <class Message>
class Messages {
 public:
  Messages(google::protobuf::RepeatedPtrField<Message>* parsed,
           std::span<const std::string_view> serialized)
      : serialized_(serialized) {
    parsed_.Swap(parsed);
  }

  size_t size() const { return parsed_count() + serialized_.size(); }

  /// Empty for a message that is parsed already.
  std::string_view bytes(size_t index) const {
    return index < parsed_count() ? std::string_view() : serialized_[index - parsed_count()];
  }

  /// Good until the next call.
  Message& operator[](size_t index) {
    if (index < parsed_count()) return parsed_[static_cast<int>(index)];
    const std::string_view source = bytes(index);
    if (current_.ParseFromArray(source.data(), static_cast<int>(source.size()))) return current_;
    if constexpr (std::is_same_v<Message, onnx::NodeProto>) wire::check_node_nesting(source);
    throw Error(text("it is damaged: protobuf cannot parse an {}", current_.GetTypeName()));
  }

 private:
  size_t parsed_count() const { return static_cast<size_t>(parsed_.size()); }

  google::protobuf::RepeatedPtrField<Message> parsed_;
  std::span<const std::string_view> serialized_;
  Message current_;
};

bool holds_graphs(const onnx::AttributeProto& proto) {
  return proto.has_g() || !proto.graphs().empty();
}

// Models of IR version 1 leave the type of an attribute out.
onnx::AttributeProto::AttributeType type_of(const onnx::AttributeProto& proto) {
  using Proto = onnx::AttributeProto;
  if (proto.type() != Proto::UNDEFINED) return proto.type();
  if (proto.has_g()) return Proto::GRAPH;
  return proto.has_t() ? Proto::TENSOR : Proto::UNDEFINED;
}

class Reader {
 public:
  Reader(Model& model, const TensorSources& sources) : model_(model), sources_(sources) {}

  void read(onnx::GraphProto& proto, Graph& graph, const wire::Bulk& bulk = {}) {
    if (scopes_.size() > kDeepestNesting) refuse_deep_nesting();
    scopes_.emplace_back();
    scopes_.back().reserve(bulk.nodes.size() + bulk.initializers.size());
    graph.name = TAKE(proto, name);
    for (onnx::ValueInfoProto& input : *proto.mutable_input()) {
      Value* value = define(graph.make_value(input.name()));
      value->declared = declaration_of(input);
      graph.insert_input(graph.inputs().size(), value);
    }
    read_initializers({proto.mutable_initializer(), bulk.initializers}, graph);
    for (onnx::SparseTensorProto& weight : *proto.mutable_sparse_initializer()) {
      Value* value = initialized(graph, TAKE(*weight.mutable_values(), name));
      graph.set_initializer(value, read(weight, text("sparse weight {}", value)));
    }
    read_nodes({proto.mutable_node(), bulk.nodes}, graph);
    for (onnx::ValueInfoProto& output : *proto.mutable_output()) {
      Value* value = find_output(output.name());
      graph.add_output(value, declaration_of(output));
    }
    read_value_infos({proto.mutable_value_info(), bulk.value_infos}, graph);
    release(proto.mutable_input());
    release(proto.mutable_sparse_initializer());
    release(proto.mutable_output());
    graph.carried = proto.SerializeAsString();
    scopes_.pop_back();
  }

  void read(onnx::FunctionProto& proto, Function& function) {
    scopes_.emplace_back();
    function.domain = TAKE(proto, domain);
    function.overload = TAKE(proto, overload);
    function.opsets = take_opsets(proto.mutable_opset_import());
    function.parameters = convert_all(proto.mutable_attribute(), [](std::string& s) { return s; });
    Graph& body = *(function.body = model_.make_graph(function.opsets, nullptr));
    function.defaults = convert_all(proto.mutable_attribute_proto(),
                                    [&](onnx::AttributeProto& a) { return read(a, body.sink()); });
    for (const std::string& name : proto.input())
      body.insert_input(body.inputs().size(), define(body.make_value(name)));
    read_nodes({proto.mutable_node(), {}}, body);
    for (const std::string& name : proto.output()) body.add_output(find_output(name), {});
    read_value_infos({proto.mutable_value_info(), {}}, body);
    proto.clear_input();
    proto.clear_output();
    function.carried = proto.SerializeAsString();
    scopes_.pop_back();
  }

 private:
  Declaration declaration_of(onnx::ValueInfoProto& proto) {
    proto.clear_name();
    std::string carried = proto.SerializeAsString();
    return {types_.of(carried), std::move(carried)};
  }

  Value* define(Value* value) {
    if (!scopes_.back().try_emplace(value->name, value).second)
      throw Error(text("the value {} is defined twice", value));
    return value;
  }

  Value* find(std::string_view name, bool local_only = false) const {
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      const auto& scope = scopes_[depth];
      if (const auto found = scope.find(name); found != scope.end()) return found->second;
      if (local_only) break;
    }
    return nullptr;
  }

  Value* find_output(std::string_view name) const {
    if (Value* value = find(name)) return value;
    throw Error(text("the output {} is not produced by anything", quote(name)));
  }

  Value* initialized(Graph& graph, const std::string& name) {
    Value* input = find(name, true);
    const bool is_default = input && !input->initializer() && !input->sparse_initializer();
    return is_default ? input : define(graph.make_value(name));
  }

  void read_initializers(Messages<onnx::TensorProto> protos, Graph& graph) {
    for (size_t i = 0; i < protos.size(); ++i) {
      onnx::TensorProto& weight = protos[i];
      Value* value = initialized(graph, TAKE(weight, name));
      graph.set_initializer(value, tensor_from_proto(weight, sources_, text("weight {}", value)));
    }
  }

  // Nodes may be in any order, so one that could read a later name waits until all are defined.
  void read_nodes(Messages<onnx::NodeProto> protos, Graph& graph) {
    std::vector<Node*> nodes;
    std::vector<size_t> waiting;
    for (size_t i = 0; i < protos.size(); ++i) {
      onnx::NodeProto& proto = protos[i];
      Node& node = *nodes.emplace_back(graph.make_node(""));
      define_outputs(proto, node);
      if (std::ranges::any_of(proto.attribute(), holds_graphs) || connect(proto, node, true)) {
        waiting.push_back(i);
      } else {
        take_identity(proto, node);
        take_the_rest(proto, node);
      }
    }
    for (const size_t i : waiting) {
      onnx::NodeProto& proto = protos[i];
      take_identity(proto, *nodes[i]);
      if (const std::string* name = connect(proto, *nodes[i], false))
        throw Error(text("{} reads {}, which nothing defines", *nodes[i], quote(*name)));
      take_the_rest(proto, *nodes[i]);
    }
    for (Node* node : nodes) graph.insert_before(graph.sink(), *node);
    if (!waiting.empty()) sort_topologically(graph);
  }

  void define_outputs(const onnx::NodeProto& proto, Node& node) {
    node.reserve_outputs(static_cast<size_t>(proto.output_size()));
    for (int slot = 0; slot < proto.output_size(); ++slot) {
      if (proto.output(slot).empty()) continue;
      Value* value = node.add_output(static_cast<size_t>(slot));
      value->name = proto.output(slot);
      define(value);
    }
  }

  // Returns the name of an input that it could not find, if any.
  const std::string* connect(const onnx::NodeProto& proto, Node& node, bool earlier_only) const {
    if (!proto.input().empty())
      node.set_input(static_cast<size_t>(proto.input_size() - 1), nullptr);
    for (int slot = 0; slot < proto.input_size(); ++slot) {
      const std::string& name = proto.input(slot);
      if (name.empty()) continue;
      Value* value = find(name, earlier_only);
      if (!value || (earlier_only && value->producer() == &node)) return &name;
      node.set_input(static_cast<size_t>(slot), value);
    }
    return nullptr;
  }

  static void take_identity(onnx::NodeProto& proto, Node& node) {
    node.op_type = TAKE(proto, op_type);
    node.domain = TAKE(proto, domain);
    node.name = TAKE(proto, name);
    node.overload = TAKE(proto, overload);
  }

  void take_the_rest(onnx::NodeProto& proto, Node& node) {
    node.attributes.reserve(static_cast<size_t>(proto.attribute_size()));
    for (onnx::AttributeProto& attribute : *proto.mutable_attribute())
      node.attributes.push_back(read(attribute, node));
    proto.clear_attribute();
    proto.clear_input();
    proto.clear_output();
    node.carried = proto.SerializeAsString();
  }

  void read_value_infos(Messages<onnx::ValueInfoProto> protos, Graph& graph) {
    const auto is_undeclared = [](const Value* value) {
      return value && !value->listed_at && (!value->is_input() || value->declared.carried.empty());
    };
    for (uint32_t position = 0; position < protos.size(); ++position) {
      // Most entries differ from an earlier one only in name, and need no parsing.
      const auto [name, rest] = wire::split_off_name(protos.bytes(position));
      const Type* type = name.empty() ? nullptr : types_.find(rest);
      Value* value = find(type ? name : std::string_view(protos[position].name()), true);
      if (is_undeclared(value)) {
        value->declared =
            type ? Declaration{*type, std::string(rest)} : declaration_of(protos[position]);
        value->listed_at = position;
      } else {
        graph.stray_infos.push_back({position, protos[position].SerializeAsString()});
      }
    }
  }

  SparseTensor read(onnx::SparseTensorProto& proto, const std::string& what) const {
    return {tensor_from_proto(*proto.mutable_values(), sources_, what),
            tensor_from_proto(*proto.mutable_indices(), sources_, what),
            {proto.dims().begin(), proto.dims().end()}};
  }

  Attribute read(onnx::AttributeProto& proto, Node& node) {
    Attribute attribute{TAKE(proto, name), {}, TAKE(proto, ref_attr_name)};
    if (attribute.reference.empty()) attribute.value = take_value(proto, node, attribute.name);
    if (attribute.value.index() != 0) proto.clear_type();
    attribute.carried = proto.SerializeAsString();
    if (sources_.blobs.any_within(attribute.carried) || proto.t().data_location() != 0)
      throw Error(text("attribute {} of {} holds a tensor that its type does not call for",
                       quote(attribute.name), node));
    return attribute;
  }

  AttributeValue take_value(onnx::AttributeProto& proto, Node& node, const std::string& name) {
    using Proto = onnx::AttributeProto;
    const auto what = [&] { return text("attribute {} of {}", quote(name), node); };
    const auto same = [](auto& item) { return item; };
    const auto dense = [&](onnx::TensorProto& t) { return tensor_from_proto(t, sources_, what()); };
    const auto sparse = [&](onnx::SparseTensorProto& t) { return read(t, what()); };
    const auto nested = [&](onnx::GraphProto& g) {
      Graph* graph = model_.make_graph(node.graph().opsets(), &node);
      read(g, *graph);
      return graph;
    };
    AttributeValue value;
    switch (type_of(proto)) {
      case Proto::INT:
        value = int64_t{proto.i()};
        proto.clear_i();
        break;
      case Proto::FLOAT:
        value = proto.f();
        proto.clear_f();
        break;
      case Proto::STRING:
        value = std::string(proto.s());
        proto.clear_s();
        break;
      case Proto::TENSOR:
        value = dense(*proto.mutable_t());
        proto.clear_t();
        break;
      case Proto::SPARSE_TENSOR:
        value = sparse(*proto.mutable_sparse_tensor());
        proto.clear_sparse_tensor();
        break;
      case Proto::GRAPH:
        value = nested(*proto.mutable_g());
        proto.clear_g();
        break;
      case Proto::INTS:
        return convert_all(proto.mutable_ints(), [](int64_t item) { return item; });
      case Proto::FLOATS:
        return convert_all(proto.mutable_floats(), same);
      case Proto::STRINGS:
        return convert_all(proto.mutable_strings(), same);
      case Proto::TENSORS:
        return convert_all(proto.mutable_tensors(), dense);
      case Proto::SPARSE_TENSORS:
        return convert_all(proto.mutable_sparse_tensors(), sparse);
      case Proto::GRAPHS:
        return convert_all(proto.mutable_graphs(), nested);
      default:
        break;
    }
    return value;
  }

  Model& model_;
  const TensorSources& sources_;
  DeclaredTypes types_;
  std::vector<StringMap<std::string_view, Value*>> scopes_;
};

}  // namespace

std::unique_ptr<Model> model_from_proto(onnx::ModelProto& proto, const wire::Bulk& bulk,
                                        const TensorSources& sources) {
  // Protobuf writes the imports after the graph, so a file cut there still parses.
  if (proto.opset_import().empty() && proto.ir_version() >= 3)
    throw Error("the model imports no opset", "the file may be cut short; copy it again");
  auto model = std::make_unique<Model>();
  model->ir_version = proto.ir_version();
  model->opsets = take_opsets(proto.mutable_opset_import());
  model->metadata = convert_all(proto.mutable_metadata_props(), [](const auto& entry) {
    return std::pair<std::string, std::string>(entry.key(), entry.value());
  });
  Reader reader(*model, sources);
  reader.read(*proto.mutable_graph(), model->graph(), bulk);
  for (onnx::FunctionProto& source : *proto.mutable_functions()) {
    Function& function = *model->functions.emplace_back(std::make_unique<Function>());
    function.name = TAKE(source, name);
    try {
      reader.read(source, function);
    } catch (const Error& error) {
      throw Error(text("in function {}: {}", quote(function.name), error.what()), error.hint());
    }
  }
  check_function_calls(*model);
  resolve_training_data(proto, sources);
  proto.clear_ir_version();
  proto.clear_graph();
  proto.clear_functions();
  model->carried = proto.SerializeAsString();
  model->data_files = sources.data_files.opened();
  return model;
}

}  // namespace graft
