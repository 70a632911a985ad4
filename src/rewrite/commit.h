#pragma once

#include <unordered_set>
#include <vector>

#include "graft/edit.h"
#include "graft/observer.h"

namespace graft {

/// Checks a staged edit and, if nothing is wrong with it, makes it part of the graph.
class Commit {
 public:
  explicit Commit(Edit& edit);

  /// Changes nothing in the graph.
  Outcome check();
  /// After a successful check.
  StagedRewrite describe(std::string_view surgeon, std::vector<const Node*> matched) const;
  /// After a successful check. Returns the nodes that it added.
  std::vector<Node*> apply();

 private:
  struct Replacement {
    Value* original;
    Value* value;
    /// Takes the place of the original among the graph's outputs; null to leave it there.
    Value* returned;
  };

  Outcome plan_replacements();
  void select_needed_nodes();
  Outcome check_node(const Node& node) const;
  Outcome check_type(const Replacement& replacement) const;
  Outcome plan_order();
  void substitute(const Replacement& replacement);
  void name_new_parts(const std::string& site);

  Edit& edit_;
  Engine& engine_;
  Node& root_;
  Graph& graph_;
  std::vector<Replacement> replacements_;
  std::vector<Node*> nodes_;
  /// The new nodes go before this one.
  Node* position_ = nullptr;
  /// Readers of replaced values, and what follows from them, that must move behind the new nodes.
  std::vector<Node*> displaced_;
};

}  // namespace graft
