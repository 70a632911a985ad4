#pragma once

#include <optional>
#include <unordered_set>
#include <vector>

#include "graft/edit.h"
#include "graft/observer.h"
#include "rewrite/model_commit.h"

namespace graft {

/// Checks a staged edit and, if nothing is wrong with it, makes it part of the graph.
class Commit {
 public:
  explicit Commit(Edit& edit);

  /// Changes nothing in the graph.
  Outcome check();
  /// After a successful check.
  StagedRewrite describe(std::string_view surgeon, std::vector<const Node*> matched) const;
  /// After a successful check.
  void apply();

  /// Whether the edit is right only if operators mean what graft takes them to mean.
  bool rests_on_operators() const;
  bool insists() const { return changes_ && changes_->insists; }
  bool replaces_values() const { return !replacements_.empty(); }
  /// The nodes that take the place of others.
  const std::vector<Node*>& added() const { return nodes_; }
  /// How many changes it counts as. For an edit that only discards, that is known after `apply`.
  size_t count() const { return changes_ && changes_->count ? *changes_->count : count_; }

 private:
  struct Replacement {
    Value* original;
    Value* value;
    /// Takes the place of the original among the graph's outputs; null to leave it there.
    Value* returned;
  };

  Outcome plan_replacements();
  std::vector<Node*> nodes_needed_for(const Inputs& values) const;
  void select_needed_nodes();
  bool is_spliced(const Node* node) const { return changes_ && changes_->spliced.contains(node); }
  Outcome check_nodes() const;
  Outcome check_node(const Node& node) const;
  Outcome check_provider() const;
  Outcome check_type(const Replacement& replacement) const;
  Node* first_place() const;
  Outcome plan_order();
  void substitute(const Replacement& replacement);
  void import_domains(const Node& node);
  void name_new_parts(const std::string& site);

  Edit& edit_;
  Engine& engine_;
  Node& root_;
  Graph& graph_;
  ModelChanges* changes_;
  std::optional<ModelCommit> model_commit_;
  size_t count_ = 1;
  std::vector<Replacement> replacements_;
  std::vector<Node*> nodes_;
  /// New nodes that no replacement needs, but an amended node or a new output.
  std::vector<Node*> further_nodes_;
  /// The new nodes go before this one.
  Node* position_ = nullptr;
  /// Readers of replaced values, and what follows from them, that must move behind the new nodes.
  std::vector<Node*> displaced_;
};

}  // namespace graft
