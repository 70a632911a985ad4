#include "rewrite/interface.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ir/walk.h"

namespace graft::surgeons {

Value* find_input(Graph& graph, std::string_view name) {
  const auto found = std::ranges::find(graph.inputs(), name, &Value::name);
  return found == graph.inputs().end() ? nullptr : *found;
}

Value* find_output(Graph& graph, std::string_view name) {
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot)
    if (Value* output = graph.sink().input(slot); output->name == name) return output;
  return nullptr;
}

std::unordered_map<std::string, Value*> values_by_name(Graph& graph) {
  std::unordered_map<std::string, Value*> values;
  for (Value* value : values_of(graph)) values.emplace(value->name, value);
  return values;
}

void require_of_callers(Rewriter& rewriter, std::string message) {
  rewriter.remark({Fidelity::assumes, "interface", std::move(message)});
}

void tell_callers(Rewriter& rewriter, std::string message) {
  rewriter.remark({Fidelity::exact, "interface", std::move(message)});
}

std::vector<Type*> declarations_of(Value& value) {
  std::vector<Type*> types;
  if (value.declared.type != Type{}) types.push_back(&value.declared.type);
  for (size_t i = 0; value.is_output() && i < value.uses().size(); ++i) {
    const Use& use = value.uses()[i];
    Graph& graph = use.node->graph();
    if (use.node == &graph.sink() && use.slot < graph.output_declarations.size())
      types.push_back(&graph.output_declarations[use.slot].type);
  }
  return types;
}

Type declarable(Type type) {
  if (type.shape)
    std::ranges::replace_if(
        *type.shape, [](const Dim& size) { return !is_plain(size); }, Dim::blank());
  return type;
}

Node* find_node(Graph& graph, std::string_view name) {
  for (Graph* nested : graphs_under(graph))
    for (Node* node : nested->nodes())
      if (node->name == name) return node;
  return nullptr;
}

Value* insert_node(Node& position, OpId op, const std::vector<Value*>& inputs,
                   std::string output_name, Attributes attributes) {
  Node& node = *position.graph().make_node(op);
  node.attributes = std::move(attributes);
  for (size_t slot = 0; slot < inputs.size(); ++slot) node.set_input(slot, inputs[slot]);
  node.add_output(0)->name = std::move(output_name);
  position.graph().insert_before(position, node);
  return node.output();
}

void rewrite_or_fail(Rewriter& rewriter, const Node& site, const Rewrite& rewrite) {
  if (const Outcome outcome = rewriter.rewrite(site, rewrite); !outcome)
    throw Error(text("{} cannot be rewritten: {}", site, outcome.reason().message));
}

void sweep_dead_code(Model& model) {
  for (Graph* graph : graphs_under(model.graph())) erase_unused(values_of(*graph));
}

}  // namespace graft::surgeons
