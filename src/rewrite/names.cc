#include "rewrite/names.h"

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ir/walk.h"

namespace graft {
namespace {

size_t hash_of(const std::string& name) { return std::hash<std::string>()(name); }

}  // namespace

Names::Names(Model& model) {
  values_.reserve(model.value_count());
  for (Graph* graph : all_graphs(model)) {
    for (const Value* value : values_of(*graph)) values_.try_emplace(hash_of(value->name));
    for (const Node* node : graph->nodes()) nodes_.try_emplace(hash_of(node->name));
  }
}

void Names::reserve_for_value(const std::string& name) { values_.try_emplace(hash_of(name)); }

std::string Names::take(Taken& taken, const std::string& hint) {
  const size_t key = hash_of(hint);
  std::string name = hint;
  while (!taken.try_emplace(hash_of(name)).second) name = hint + "_" + std::to_string(++taken[key]);
  return name;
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
