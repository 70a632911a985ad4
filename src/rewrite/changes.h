#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "graft/model.h"

namespace graft {

/// Rules see the graph as const; it is the engine's to change.
template <class Part>
Part* writable(const Part* part) {
  return const_cast<Part*>(part);
}

/// All that an `Edit` stages beyond new nodes and the values that they replace.
struct ModelChanges {
  struct Amendment {
    Node* node;
    /// The node as it will be. It is never linked: `node` takes over its inputs and attributes.
    Node* draft;
  };
  /// An input or initializer, and the same with its new type or contents.
  struct StandIn {
    Value* original;
    Value* draft;
  };
  /// A name for a value of the main graph that has to be just so.
  struct Claim {
    enum class Role : uint8_t { input, output, inner };

    Value* value;
    std::string name;
    Role role;
  };

  std::vector<Amendment> amendments;
  std::vector<StandIn> stand_ins;
  /// For each original in `stand_ins`, its draft.
  std::unordered_map<const Value*, Value*> drafts;
  /// Outputs of amended nodes that may have another type now.
  std::unordered_set<const Value*> retyped;
  std::vector<Claim> claims;
  std::vector<Value*> added_inputs;
  std::vector<Value*> removed_inputs;
  /// The values that become outputs.
  std::vector<Value*> returned;
  std::unordered_set<const Function*> removed_functions;
  std::vector<std::string> removed_imports;
  /// The changes that cannot fail and do not depend on others, in the order given.
  std::vector<std::function<void()>> actions;

  std::vector<Node*> discarded_nodes;
  std::vector<Value*> discarded;

  /// Staged nodes that are copies, and so the model's own doing and not the surgeon's.
  std::unordered_set<const Node*> spliced;
  /// What the copies need and the graph lacks.
  std::vector<Opsets::Import> imports;
  /// The graphs that staged nodes hold. They read outer values from the start.
  std::vector<Graph*> subgraphs;

  std::vector<std::pair<const Value*, Tensor>> suppositions;
  std::optional<size_t> count;
  bool insists = false;

  /// Whether what was known of the model may no longer hold, or may be less than can be known.
  bool outdates_facts() const {
    return !amendments.empty() || !stand_ins.empty() || !actions.empty() || !claims.empty() ||
           !removed_inputs.empty() || !spliced.empty();
  }
};

}  // namespace graft
