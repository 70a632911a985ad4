#include "ir/copy.h"

namespace graft {
namespace {

// A graph's symbols may stand for other sizes in each of its copies.
Declaration without_symbols(Declaration declaration) {
  if (declaration.type.shape)
    for (Dim& size : *declaration.type.shape)
      if (!size.value()) size = Dim::blank();
  return declaration;
}

void copy_contents(const Value& weight, Value* copy) {
  if (weight.initializer()) copy->graph().set_initializer(copy, *weight.initializer());
  if (weight.sparse_initializer())
    copy->graph().set_initializer(copy, *weight.sparse_initializer());
}

}  // namespace

Value* NodeCopier::copy_of(const Value* original) const {
  const auto found = copies_.find(original);
  return found == copies_.end() ? const_cast<Value*>(original) : found->second;
}

Value* NodeCopier::define(const Value* original, Value* copy) {
  hooks_.on_value(*original, *copy);
  return copies_[original] = copy;
}

Node& NodeCopier::copy_node(const Node& original, Graph& into) {
  Node& node = *into.make_node(original.op());
  node.overload = original.overload;
  node.carried = original.carried;
  for (size_t slot = 0; slot < original.input_count(); ++slot)
    if (Value* input = copy_of(original.input(slot))) node.set_input(slot, input);
  node.reserve_outputs(original.output_count());
  for (size_t slot = 0; slot < original.output_count(); ++slot)
    if (original.output(slot)) define(original.output(slot), node.add_output(slot));
  for (const Attribute& attribute : original.attributes) copy_attribute(attribute, node);
  if (hooks_.on_node) hooks_.on_node(original, node);
  return node;
}

void NodeCopier::copy_graph(const Graph& from, Graph& into) {
  into.name = from.name;
  into.carried = from.carried;
  for (const Value* input : from.inputs()) {
    Value* copy = define(input, into.make_value({}));
    copy->declared = without_symbols(input->declared);
    into.insert_input(into.inputs().size(), copy);
    copy_contents(*input, copy);
  }
  for (const Value* weight : from.initializers())
    if (!weight->is_input()) copy_contents(*weight, define(weight, into.make_value({})));
  for (const Node* node : from.nodes()) into.insert_before(into.sink(), copy_node(*node, into));
  for (size_t slot = 0; slot < from.sink().input_count(); ++slot)
    into.add_output(copy_of(from.sink().input(slot)),
                    slot < from.output_declarations.size()
                        ? without_symbols(from.output_declarations[slot])
                        : Declaration());
}

Graph* NodeCopier::copy_nested(const Graph& from, Node& holder) {
  Graph& graph = *holder.graph().model().make_graph(holder.graph().opsets(), &holder);
  if (hooks_.on_graph) hooks_.on_graph(graph);
  copy_graph(from, graph);
  return &graph;
}

void NodeCopier::copy_attribute(const Attribute& attribute, Node& holder) {
  const bool resolves = hooks_.resolve && !attribute.reference.empty();
  const Attribute* source = resolves ? hooks_.resolve(attribute.reference) : &attribute;
  if (!source) return;
  AttributeValue value = source->value;
  if (auto* graph = std::get_if<Graph*>(&value)) *graph = copy_nested(**graph, holder);
  if (auto* graphs = std::get_if<std::vector<Graph*>>(&value))
    for (Graph*& graph : *graphs) graph = copy_nested(*graph, holder);
  holder.attributes.push_back(
      {attribute.name, std::move(value), source->reference, source->carried});
}

NodeCopier faithful_copier() {
  return NodeCopier(
      {.on_value =
           [](const Value& original, Value& copy) {
             copy.name = original.name;
             copy.declared = original.declared;
             copy.listed_at = original.listed_at;
           },
       .on_node = [](const Node& original, Node& copy) { copy.name = original.name; }});
}

std::unique_ptr<Model> copy_without_graph(const Model& model) {
  auto copy = std::make_unique<Model>();
  copy->ir_version = model.ir_version;
  copy->opsets = model.opsets;
  copy->metadata = model.metadata;
  copy->carried = model.carried;
  copy->data_files = model.data_files;
  for (const auto& original : model.functions) {
    Function& function = *copy->functions.emplace_back(std::make_unique<Function>(*original));
    function.body = copy->make_graph(function.opsets, nullptr);
    faithful_copier().copy_graph(*original->body, *function.body);
  }
  return copy;
}

std::unique_ptr<Model> copy_of(const Model& model) {
  std::unique_ptr<Model> copy = copy_without_graph(model);
  NodeCopier copier = faithful_copier();
  copier.copy_graph(model.graph(), copy->graph());
  for (const Value* input : model.graph().inputs())
    copier.copy_of(input)->declared = input->declared;
  copy->graph().output_declarations = model.graph().output_declarations;
  return copy;
}

}  // namespace graft
