#include "package/interface_changes.h"

#include <map>
#include <set>
#include <utility>

namespace graft {

InterfaceChanges::InterfaceChanges(const Graph& graph) {
  update_inputs(graph, false);
  update_outputs(graph, false);
}

void InterfaceChanges::update(const Graph& graph) {
  update_inputs(graph, true);
  update_outputs(graph, true);
}

// An input lives on as the same value under any name, or else as another value under its name.
void InterfaceChanges::update_inputs(const Graph& graph, bool are_new) {
  std::set<const Value*> known;
  for (const Port& port : inputs_) known.insert(port.value);
  std::map<std::string, const Value*> arrivals;
  for (const Value* input : graph.inputs())
    if (!known.contains(input)) arrivals[input->name] = input;

  for (Port& port : inputs_) {
    if (port.value && !port.value->is_input()) {
      const auto successor = arrivals.extract(port.name);
      port.value = successor ? successor.mapped() : nullptr;
    }
    port.name = port.value ? port.value->name : "";
  }
  for (const auto& [name, input] : arrivals) inputs_.push_back({name, name, are_new, input});
}

// Rewrites replace the values behind outputs all the time, so outputs go by slot, or by name
// where a surgeon added or removed some.
void InterfaceChanges::update_outputs(const Graph& graph, bool are_new) {
  const Inputs now = graph.sink().inputs();
  if (now.size() == slots_.size()) {
    for (size_t slot = 0; slot < now.size(); ++slot) outputs_[slots_[slot]].name = now[slot]->name;
    return;
  }
  std::multimap<std::string, size_t> before;
  for (const size_t index : slots_) before.emplace(std::exchange(outputs_[index].name, ""), index);
  slots_.clear();
  for (const Value* output : now) {
    const auto found = before.extract(output->name);
    slots_.push_back(found ? found.mapped() : outputs_.size());
    if (!found) outputs_.push_back({output->name, "", are_new, nullptr});
    outputs_[slots_.back()].name = output->name;
  }
}

}  // namespace graft
