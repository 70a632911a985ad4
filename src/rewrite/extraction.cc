#include "rewrite/extraction.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/walk.h"
#include "rewrite/callers.h"
#include "rewrite/changes.h"

namespace graft {
namespace {

// The input takes the name and the readers. What made the value stays only for its other outputs.
Value* input_in_place_of(Rewriter& rewriter, Value& value) {
  Value* input = value.graph().make_value(value.name);
  value.name = rewriter.unique_name(value.name + "/unused");
  value.listed_at.reset();
  redirect_uses(value, *input);
  return input;
}

void remove_uncalled_functions(Model& model) {
  const Callers callers(model);
  std::set<const Function*> called;
  for (std::vector<const Graph*> pending = {&model.graph()}; !pending.empty();) {
    const Graph& root = *pending.back();
    pending.pop_back();
    for (const Graph* graph : graphs_under(root))
      for (const Node* node : graph->nodes())
        if (const Function* callee = callers.callee_of(*node);
            callee && called.insert(callee).second)
          pending.push_back(callee->body);
  }
  std::erase_if(model.functions, [&](const auto& each) { return !called.contains(each.get()); });
}

}  // namespace

std::vector<const Value*> values_behind(const Inputs& outputs, const Inputs& cuts) {
  const std::unordered_set<const Value*> given(cuts.begin(), cuts.end());
  std::unordered_set<const Value*> seen;
  Inputs values;
  for (Inputs pending = outputs; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!seen.insert(value).second) continue;
    values.push_back(value);
    if (value->producer() && !given.contains(value))
      std::ranges::copy(reads_of(*value->producer()), std::back_inserter(pending));
  }
  return values;
}

void commit_extraction(Rewriter& rewriter, const Extraction& extraction) {
  Graph& graph = rewriter.model().graph();
  const std::vector<Value*> old_values = values_of(graph);
  Graph::erase(graph.sink());
  for (const auto& [value, declaration] : extraction.outputs) {
    graph.add_output(writable(value), declaration);
    writable(value)->listed_at.reset();
  }

  const std::vector<Value*> old_inputs = graph.inputs();
  for (Value* input : old_inputs) graph.remove_input(input);
  for (const auto& [value, declaration] : extraction.inputs) {
    Value* input = writable(value);
    if (std::ranges::count(old_inputs, input) == 0) input = input_in_place_of(rewriter, *input);
    input->declared = declaration;
    graph.insert_input(graph.inputs().size(), input);
  }
  erase_unused(old_values);
  remove_uncalled_functions(rewriter.model());
  rewriter.changed(1);
}

}  // namespace graft
