#pragma once

#include <functional>
#include <memory>
#include <string>
#include <unordered_map>

#include "graft/model.h"

namespace graft {

/// Copies nodes, with the graphs that they hold, into another graph or model.
class NodeCopier {
 public:
  struct Hooks {
    /// Told of each new value, which it has to name.
    std::function<void(const Value& original, Value& copy)> on_value;
    /// Told of each new node, which has its inputs, outputs and attributes but no name.
    std::function<void(const Node& original, Node& copy)> on_node = {};
    /// What an attribute of a function's body refers to; null leaves it out. Without this hook,
    /// references stay references.
    std::function<const Attribute*(const std::string& reference)> resolve = {};
    /// Told of each nested graph before it is filled.
    std::function<void(const Graph& copy)> on_graph = {};
  };

  explicit NodeCopier(Hooks hooks) : hooks_(std::move(hooks)) {}

  /// Copies read `copy` in place of `original`. Null makes it an omitted input.
  void bind(const Value* original, Value* copy) { copies_[original] = copy; }
  bool is_bound(const Value* original) const { return copies_.contains(original); }
  /// A value that is not bound stands for itself.
  Value* copy_of(const Value* original) const;

  /// The copy is staged: the caller links it.
  Node& copy_node(const Node& original, Graph& into);
  /// Fills an empty graph.
  void copy_graph(const Graph& from, Graph& into);

 private:
  Value* define(const Value* original, Value* copy);
  void copy_attribute(const Attribute& attribute, Node& holder);
  Graph* copy_nested(const Graph& from, Node& holder);

  Hooks hooks_;
  std::unordered_map<const Value*, Value*> copies_;
};

/// A copier whose copies have the names and declarations of their originals.
NodeCopier faithful_copier();

/// A model with the versions, functions and metadata of `model`, and an empty graph.
std::unique_ptr<Model> copy_without_graph(const Model& model);
/// The tensors are shared.
std::unique_ptr<Model> copy_of(const Model& model);

}  // namespace graft
