#pragma once

#include <string>
#include <vector>

#include "graft/model.h"

namespace graft {

/// Follows a graph's inputs and outputs from surgeon to surgeon.
class InterfaceChanges {
 public:
  struct Port {
    /// The name that it had at the start, or that it was added under.
    std::string first_name;
    /// Empty once it is removed.
    std::string name;
    bool is_new;
    /// What an input was last seen as.
    const Value* value;
  };

  explicit InterfaceChanges(const Graph& graph);

  /// To be called after each surgeon.
  void update(const Graph& graph);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

 private:
  void update_inputs(const Graph& graph, bool are_new);
  void update_outputs(const Graph& graph, bool are_new);

  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  /// For each output of the graph, its place in `outputs_`.
  std::vector<size_t> slots_;
};

}  // namespace graft
