#include <algorithm>
#include <set>
#include <tuple>

#include "graft/surgeon.h"
#include "ir/walk.h"

namespace graft::surgeons {
namespace {

size_t erase_uncalled_functions(Model& model) {
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  std::map<Key, const Function*> uncalled;
  for (const auto& function : model.functions)
    uncalled[{function->domain, function->name, function->overload}] = function.get();

  std::set<const Function*> called;
  for (std::vector<const Graph*> pending = {&model.graph()};
       !pending.empty() && !uncalled.empty();) {
    const Graph& root = *pending.back();
    pending.pop_back();
    for (const Graph* graph : graphs_under(root)) {
      for (const Node* node : graph->nodes()) {
        const auto callee = uncalled.extract({node->domain, node->op_type, node->overload});
        if (!callee) continue;
        called.insert(callee.mapped());
        pending.push_back(callee.mapped()->body);
      }
    }
  }
  return std::erase_if(model.functions,
                       [&](const auto& function) { return !called.contains(function.get()); });
}

size_t erase_unused_inputs(Graph& graph) {
  size_t erased = 0;
  for (Value* input : std::vector(graph.inputs())) {
    if (!input->uses().empty()) continue;
    graph.remove_input(input);
    Graph::remove_initializer(input);
    ++erased;
  }
  return erased;
}

void erase_dead_code(Rewriter& rewriter) {
  Model& model = rewriter.model();
  size_t erased = 0;
  for (Graph* graph : all_graphs(model)) erased += erase_unused(values_of(*graph));
  erased += erase_uncalled_functions(model);
  if (rewriter.options().get<bool>("remove_inputs")) erased += erase_unused_inputs(model.graph());
  rewriter.changed(erased);
}

}  // namespace

Surgeon remove_dead_code() {
  return {
      .name = "RemoveDeadCode",
      .summary = "Removes the nodes, initializers and functions that no output depends on.",
      .options = {{"remove_inputs", OptionType::boolean, "false",
                   "Also remove the model's unused inputs, which callers must then stop feeding."}},
      .run = erase_dead_code};
}

}  // namespace graft::surgeons
