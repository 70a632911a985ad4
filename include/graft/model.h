#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graft/node.h"

namespace graft {

class File;
class Model;

/// The opset version of each imported domain.
class Opsets {
 public:
  struct Import {
    std::string domain;
    int64_t version;
    std::string carried = {};
  };

  std::vector<Import> imports;

  /// 0 if the domain is not imported.
  int64_t version(std::string_view domain = {}) const;
};

/// A list of nodes in topological order. Nodes and values live as long as their graph,
/// even once erased, so pointers to them stay valid during a rewrite.
class Graph {
 public:
  Graph(Model& model, Opsets& opsets, Node* parent);
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() = default;

  std::string name;
  std::string carried;
  /// One for each output.
  std::vector<Declaration> output_declarations;

  /// A `value_info` entry that describes no value of this graph, or one for the second time.
  struct StrayInfo {
    uint32_t listed_at;
    std::string serialized;
  };
  std::vector<StrayInfo> stray_infos;

  const Model& model() const { return *model_; }
  Model& model() { return *model_; }
  /// Those of the model, or of the function that this graph is in.
  const Opsets& opsets() const { return *opsets_; }
  Opsets& opsets() { return *opsets_; }
  /// The node that holds this graph as an attribute, if any.
  const Node* parent() const { return parent_; }
  Node* parent() { return parent_; }

  const std::vector<Value*>& inputs() const { return inputs_; }
  /// Dense and sparse ones, in file order.
  std::vector<Value*> initializers() const;
  /// A last pseudo-node whose inputs are the graph's outputs.
  const Node& sink() const { return sink_; }
  Node& sink() { return sink_; }
  /// A snapshot, so the graph may be edited while it is walked.
  std::vector<Node*> nodes();
  std::vector<const Node*> nodes() const;
  /// The graphs that its nodes hold, in order.
  std::vector<Graph*> subgraphs() const;

  Value* make_value(std::string value_name);
  void insert_input(size_t position, Value* value);
  void remove_input(Value* value);
  void add_output(Value* value, Declaration declaration);
  void set_initializer(Value* value, Tensor tensor);
  void set_initializer(Value* value, SparseTensor tensor);
  static void remove_initializer(Value* value);

  /// The new node is staged: it uses nothing until it is linked.
  Node* make_node(OpId op);
  /// Links a staged node, or moves a linked one. `sink()` as the position appends.
  void insert_before(Node& position, Node& node);
  static Node& next(const Node& node) { return *node.next_; }
  /// Unlinks a node, and with it the uses made by its nested graphs.
  static void erase(Node& node);

 private:
  friend class Model;
  friend class Node;

  template <class NodeType>
  std::vector<NodeType*> list_nodes() const;
  void make_room_after(Node& node);

  Model* model_;
  Opsets* opsets_;
  Node* parent_;
  std::vector<Value*> inputs_;
  std::vector<Value*> initializers_;
  std::deque<Node> nodes_;
  std::deque<Value> values_;
  Node source_;
  Node sink_;
  // Most passes change nothing, and following links through a large graph misses every cache.
  std::vector<Node*> unchanged_nodes_;
  bool ever_had_subgraphs_ = false;
};

/// A model-local function.
struct Function {
  std::string domain;
  std::string name;
  std::string overload;
  /// The attributes that have no default.
  std::vector<std::string> parameters;
  Attributes defaults;
  Opsets opsets;
  Graph* body = nullptr;
  std::string carried;
};

class Model {
 public:
  Model();
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model() = default;

  int64_t ir_version = 0;
  Opsets opsets;
  std::vector<std::unique_ptr<Function>> functions;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::string carried;

  /// The file that the model was read from, if any, and those that hold its external data.
  std::shared_ptr<const File> file;
  std::vector<std::shared_ptr<const File>> data_files;

  const Graph& graph() const { return graphs_.front(); }
  Graph& graph() { return graphs_.front(); }

  /// A function body, or a graph for an attribute of `parent`.
  Graph* make_graph(Opsets& scope, Node* parent);

  /// One more than the largest `Value::id()`.
  uint32_t value_count() const { return value_count_; }

 private:
  friend class Graph;

  std::deque<Graph> graphs_;
  uint32_t value_count_ = 0;
};

}  // namespace graft
