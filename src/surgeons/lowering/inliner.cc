#include "surgeons/lowering/inliner.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "graft/error.h"
#include "graft/text.h"
#include "ir/walk.h"
#include "ops/schema_version.h"
#include "rewrite/names.h"

namespace graft::lowering {
namespace {

// Protobuf's readers stop at 100 levels of messages, and a graph takes three.
constexpr int kDeepestNesting = 30;

int nesting_of(const Node& node) {
  int depth = 0;
  for (const Node* holder = &node; holder; holder = holder->graph().parent()) ++depth;
  return depth;
}

// A body's symbols may stand for other sizes at each call.
Declaration without_symbols(Declaration declaration) {
  if (declaration.type.shape)
    for (Dim& size : *declaration.type.shape)
      if (!size.value()) size = Dim::blank();
  return declaration;
}

class Inliner {
 public:
  Inliner(Model& model, FunctionCalls& calls) : model_(model), calls_(calls), names_(model) {}

  Inlined run();

 private:
  void expand(Node& call, const Function& callee);
  void hand_over(Value& result, Value* source);
  void agree_on_opset(const Node& node);
  Value* copy_of(const Value* value) const;
  void bind(const Value* original, Value* copy);
  void copy_nodes(const Graph& from, Node& position);
  Graph* copy_graph(const Graph& from, Node& holder);
  void copy_attribute(const Attribute& attribute, Node& node);

  Model& model_;
  FunctionCalls& calls_;
  Names names_;
  Inlined done_;
  uint64_t weight_ = 0;
  std::vector<Node*> pending_;
  std::vector<Value*> maybe_unused_;

  // New names start with that of the outermost call only, or they would grow with the nesting.
  std::string prefix_;
  Node* call_ = nullptr;
  const Function* callee_ = nullptr;
  std::unordered_map<const Value*, Value*> copies_;
};

Inlined Inliner::run() {
  for (Graph* graph : graphs_under(model_.graph())) {
    for (Node* outermost : graph->nodes()) {
      prefix_ = label(*outermost) + "/";
      for (pending_ = {outermost}; !pending_.empty();) {
        Node& node = *pending_.back();
        pending_.pop_back();
        if (const Function* callee = node.is_linked() ? calls_.callee_of(node) : nullptr)
          expand(node, *callee);
      }
    }
  }
  erase_unused(std::move(maybe_unused_));
  std::erase_if(done_.deprived, [](const Node* node) { return !node->is_linked(); });
  return std::move(done_);
}

void Inliner::expand(Node& call, const Function& callee) {
  calls_.check_coverage(call, callee);
  call_ = &call;
  callee_ = &callee;
  copies_ = {};
  const Graph& body = *callee.body;
  for (size_t slot = 0; slot < body.inputs().size(); ++slot) {
    copies_[body.inputs()[slot]] = call.input(slot);
    if (call.input(slot)) maybe_unused_.push_back(call.input(slot));
  }
  copy_nodes(body, call);
  for (size_t slot = 0; slot < call.output_count(); ++slot)
    if (call.output_is_used(slot)) hand_over(*call.output(slot), copy_of(body.sink().input(slot)));
  Graph::erase(call);
  ++done_.calls;
}

// The body's result takes over the name and the readers of the call's.
void Inliner::hand_over(Value& result, Value* source) {
  if (!source)
    throw Error(text("cannot inline {}: {} would be an input that it omits", *call_, &result));
  // An input of the call has a name of its own, and so has a result that is returned twice.
  const Value* returned = callee_->body->sink().input(result.output_slot());
  bool is_taken = returned->is_input();
  for (size_t slot = 0; slot < result.output_slot(); ++slot)
    is_taken = is_taken || callee_->body->sink().input(slot) == returned;
  if (is_taken) {
    Node& identity = *call_->graph().make_node("Identity");
    identity.set_input(0, source);
    source = identity.add_output(0);
    call_->graph().insert_before(*call_, identity);
    agree_on_opset(identity);
  }
  redirect_uses(result, *source);
  source->name = result.name;
  source->declared = result.declared;
  source->listed_at = std::exchange(result.listed_at, std::nullopt);
}

void Inliner::agree_on_opset(const Node& node) {
  const OpId op = node.op();
  const int64_t own = node.graph().opsets().version(op.domain);
  const int64_t imported = model_.opsets.version(op.domain);
  if (imported == 0) {
    const int64_t version = own != 0 ? own : callee_->opsets.version(op.domain);
    model_.opsets.imports.push_back({std::string(op.domain), std::max<int64_t>(version, 1)});
  } else if (own != 0 && own != imported &&
             definition_version(op, node.graph().opsets()) !=
                 definition_version(op, model_.opsets)) {
    throw Error(text("cannot inline {}: {} uses {} of opset {}, which is defined otherwise in the "
                     "model's opset {}",
                     *call_, describe(*callee_), op, own, imported),
                "export the function and the model with one opset");
  }
}

// A graph that is passed as an attribute reads the caller's values, which stay.
Value* Inliner::copy_of(const Value* value) const {
  const auto found = copies_.find(value);
  return found == copies_.end() ? const_cast<Value*>(value) : found->second;
}

void Inliner::bind(const Value* original, Value* copy) {
  copy->name = names_.for_value(prefix_ + original->name);
  copies_[original] = copy;
  maybe_unused_.push_back(copy);
}

void Inliner::copy_nodes(const Graph& from, Node& position) {
  for (const Node* original : from.nodes()) {
    agree_on_opset(*original);
    Node& node = *position.graph().make_node(original->op());
    node.overload = original->overload;
    node.carried = original->carried;
    if (!original->name.empty()) node.name = names_.for_node(prefix_ + original->name);
    bool is_deprived = false;
    for (size_t slot = 0; slot < original->input_count(); ++slot) {
      Value* input = copy_of(original->input(slot));
      if (input) node.set_input(slot, input);
      is_deprived = is_deprived || (original->input(slot) && !input);
    }
    node.reserve_outputs(original->output_count());
    for (size_t slot = 0; slot < original->output_count(); ++slot)
      if (original->output(slot)) bind(original->output(slot), node.add_output(slot));
    position.graph().insert_before(position, node);
    for (const Attribute& attribute : original->attributes) copy_attribute(attribute, node);

    // What is passed as an attribute multiplies in ways that no count beforehand sees.
    weight_ += weight_of(node);
    if (weight_ > kMostInlinedNodes) throw_too_large();
    done_.nodes.insert(&node);
    if (is_deprived) done_.deprived.push_back(&node);
    pending_.push_back(&node);
  }
}

Graph* Inliner::copy_graph(const Graph& from, Node& holder) {
  if (nesting_of(holder) > kDeepestNesting)
    throw Error(text("cannot inline {}: graphs would be nested more than {} deep", *call_,
                     kDeepestNesting));
  Graph& graph = *model_.make_graph(model_.opsets, &holder);
  graph.name = from.name;
  graph.carried = from.carried;
  for (const Value* input : from.inputs()) {
    Value* copy = graph.make_value({});
    bind(input, copy);
    copy->declared = without_symbols(input->declared);
    graph.insert_input(graph.inputs().size(), copy);
  }
  for (const Value* weight : from.initializers()) {
    if (!weight->is_input()) bind(weight, graph.make_value({}));
    if (weight->initializer()) graph.set_initializer(copy_of(weight), *weight->initializer());
    if (weight->sparse_initializer())
      graph.set_initializer(copy_of(weight), *weight->sparse_initializer());
  }
  copy_nodes(from, graph.sink());
  for (size_t slot = 0; slot < from.sink().input_count(); ++slot) {
    Value* result = copy_of(from.sink().input(slot));
    if (!result)
      throw Error(text("cannot inline {}: a nested graph returns an input that it omits", *call_));
    graph.add_output(result, without_symbols(from.output_declarations[slot]));
  }
  return &graph;
}

void Inliner::copy_attribute(const Attribute& attribute, Node& node) {
  const Attribute* source = &attribute;
  if (!attribute.reference.empty()) {
    source = call_->attribute(attribute.reference);
    if (!source) source = default_of(*callee_, attribute.reference);
    if (!source) return;
  }
  AttributeValue value = source->value;
  if (auto* graph = std::get_if<Graph*>(&value)) *graph = copy_graph(**graph, node);
  if (auto* graphs = std::get_if<std::vector<Graph*>>(&value))
    for (Graph*& graph : *graphs) graph = copy_graph(*graph, node);
  node.attributes.push_back({attribute.name, std::move(value), {}, source->carried});
}

}  // namespace

Inlined inline_calls(Model& model, FunctionCalls& calls) {
  if (model.functions.empty()) return {};
  calls.check_expansion();
  return Inliner(model, calls).run();
}

}  // namespace graft::lowering
