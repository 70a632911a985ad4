#include "rewrite/names.h"

#include <optional>
#include <unordered_set>

#include "ir/walk.h"

namespace graft {

Names::Names(Model& model) {
  for (Graph* graph : all_graphs(model)) {
    for (const Value* value : values_of(*graph)) values_.try_emplace(value->name);
    for (const Node* node : graph->nodes()) nodes_.try_emplace(node->name);
  }
}

std::string Names::take(Taken& taken, const std::string& hint) {
  const auto [entry, is_free] = taken.try_emplace(hint);
  if (is_free) return hint;
  for (int& suffix = entry->second;;) {
    std::string name = hint + "_" + std::to_string(++suffix);
    if (taken.try_emplace(name).second) return name;
  }
}

void rename_shadowing_values(Model& model) {
  std::optional<Names> names;
  std::unordered_map<const Graph*, std::unordered_set<std::string_view>> defined;
  const auto defines = [&](Graph& graph, const std::string& name) {
    const auto [entry, is_new] = defined.try_emplace(&graph);
    if (is_new)
      for (const Value* value : values_of(graph)) entry->second.insert(value->name);
    return entry->second.contains(name);
  };
  // Outer graphs come first, so their names are final by the time that they are looked up.
  for (Graph* graph : all_graphs(model)) {
    if (!graph->parent()) continue;
    for (Value* value : values_of(*graph)) {
      for (Node* holder = graph->parent(); holder; holder = holder->graph().parent()) {
        if (!defines(holder->graph(), value->name)) continue;
        if (!names) names.emplace(model);
        value->name = names->for_value(value->name);
        break;
      }
    }
  }
}

}  // namespace graft
