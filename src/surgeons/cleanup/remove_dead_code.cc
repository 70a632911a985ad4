#include <algorithm>
#include <set>
#include <tuple>

#include "ir/walk.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

std::vector<const Function*> uncalled_functions(const Model& model) {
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
  std::vector<const Function*> functions;
  for (const auto& function : model.functions)
    if (!called.contains(function.get())) functions.push_back(function.get());
  return functions;
}

void erase_dead_code(Rewriter& rewriter) {
  const Model& model = rewriter.model();
  restructure_model(rewriter, [&](Edit& edit) {
    discard_dead_code(edit, model.graph());
    for (const auto& function : model.functions) discard_dead_code(edit, *function->body);
  });
  // Only now is it known what the remaining nodes call and read.
  restructure_model(rewriter, [&](Edit& edit) {
    const std::vector<const Function*> functions = uncalled_functions(model);
    for (const Function* function : functions) edit.remove_function(*function);
    Inputs inputs;
    if (rewriter.options().get<bool>("remove_inputs"))
      std::ranges::copy_if(model.graph().inputs(), std::back_inserter(inputs),
                           [](const Value* input) { return input->uses().empty(); });
    for (const Value* input : inputs) edit.remove_input(input);
    edit.count_as(functions.size() + inputs.size());
  });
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
