#pragma once

#include <unordered_map>
#include <vector>

#include "graft/outcome.h"
#include "rewrite/changes.h"

namespace graft {

class Engine;

/// The part of a `Commit` that sees to an edit's `ModelChanges`.
class ModelCommit {
 public:
  /// Each value that the edit replaces, with its replacement.
  using Replaced = std::unordered_map<const Value*, const Value*>;

  ModelCommit(Engine& engine, ModelChanges& changes) : engine_(engine), changes_(changes) {}

  /// The values that these changes read, and which therefore must be computed.
  Inputs reads() const;
  /// Changes nothing. `added` are the staged nodes that will be linked.
  Outcome check(const std::vector<Node*>& added, Replaced replaced);
  /// After the new nodes are linked and values replaced. Returns how many parts were erased.
  size_t apply();

 private:
  const Node* draft_of(const Node& node) const;
  Outcome check_reads(const ModelChanges::Amendment& amendment) const;
  Outcome check_readers(const Value& value, DType dtype) const;
  Outcome check_types() const;
  Outcome plan_removal(Value& input, const std::vector<Node*>& added);
  Outcome plan_names();
  Outcome check_imports() const;

  void amend_nodes();
  void take_over_stand_ins();
  void give_names();
  size_t erase_parts();

  Engine& engine_;
  ModelChanges& changes_;
  std::unordered_map<const Node*, const Node*> drafts_;
  Replaced replaced_;
  /// Inner values whose names are claimed.
  std::vector<Value*> evicted_;
};

}  // namespace graft
