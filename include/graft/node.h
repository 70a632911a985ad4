#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graft/tensor.h"
#include "graft/type.h"

namespace graft {

class Graph;
class Node;

/// An operator's identity. The default domain is "".
struct OpId {
  std::string_view type;
  std::string_view domain;

  // NOLINTBEGIN(google-explicit-constructor): a bare name means the default domain.
  constexpr OpId(const char* name) : type(name) {}
  constexpr OpId(std::string_view name, std::string_view in = {}) : type(name), domain(in) {}
  // NOLINTEND(google-explicit-constructor)

  friend bool operator==(const OpId&, const OpId&) = default;
};

inline constexpr std::string_view kMicrosoftDomain = "com.microsoft";

/// One of ONNX Runtime's own operators.
constexpr OpId ms(std::string_view type) { return {type, kMicrosoftDomain}; }

std::string to_string(OpId op);

using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string, Tensor, SparseTensor, Graph*, Ints,
                 std::vector<float>, std::vector<std::string>, std::vector<Tensor>,
                 std::vector<SparseTensor>, std::vector<Graph*>>;

/// Here and below, `carried` holds the serialized ONNX fields that graft does not interpret,
/// such as doc strings and metadata, so that they survive.
struct Attribute {
  std::string name;
  AttributeValue value;
  /// In a function body: the function attribute whose value this one takes.
  std::string reference = {};
  std::string carried = {};
};

using Attributes = std::vector<Attribute>;

/// What a file records about a value. Analysis may know more.
struct Declaration {
  Type type;
  std::string carried = {};
};

/// An input slot that reads a value. The outputs of a graph are the inputs of its `sink()`,
/// and nested graphs read outer values directly, so the uses of a value are all of them.
struct Use {
  Node* node;
  uint32_t slot;
};

class Value {
 public:
  Value(Graph& graph, uint32_t id) : graph_(&graph), id_(id) {}

  std::string name;
  Declaration declared;
  /// The position in the graph's `value_info`, if listed there.
  std::optional<uint32_t> listed_at;

  /// Small, and unique in the model.
  uint32_t id() const { return id_; }
  const Graph& graph() const { return *graph_; }
  Graph& graph() { return *graph_; }

  /// Null for an input or initializer.
  const Node* producer() const { return producer_; }
  Node* producer() { return producer_; }
  size_t output_slot() const { return output_slot_; }
  const std::vector<Use>& uses() const { return uses_; }

  bool is_input() const { return is_input_; }
  /// Whether any graph returns this value.
  bool is_output() const { return output_uses_ > 0; }

  /// For an input this is a default that callers may override, and so not a constant.
  const Tensor* initializer() const { return initializer_.get(); }
  const SparseTensor* sparse_initializer() const { return sparse_initializer_.get(); }

 private:
  friend class Graph;
  friend class Node;

  Graph* graph_;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
  std::unique_ptr<Tensor> initializer_;
  std::unique_ptr<SparseTensor> sparse_initializer_;
  uint32_t id_;
  uint32_t output_slot_ = 0;
  uint32_t output_uses_ = 0;
  bool is_input_ = false;
};

/// A node's inputs by slot. Null is an omitted optional input.
using Inputs = std::vector<const Value*>;

class Node {
 public:
  Node(Graph& graph, OpId op) : op_type(op.type), domain(op.domain), graph_(&graph) {}

  std::string op_type;
  /// As the file spells it; `op()` folds "ai.onnx" into "".
  std::string domain;
  std::string overload;
  std::string name;
  Attributes attributes;
  std::string carried;

  OpId op() const { return {op_type, domain == "ai.onnx" ? std::string_view() : domain}; }
  bool is(OpId other) const { return op() == other; }

  const Graph& graph() const { return *graph_; }
  Graph& graph() { return *graph_; }

  /// A slot that is omitted, or past the end, gives null.
  size_t input_count() const { return inputs_.size(); }
  const Value* input(size_t slot) const {
    return slot < inputs_.size() ? inputs_[slot].value : nullptr;
  }
  Value* input(size_t slot) { return slot < inputs_.size() ? inputs_[slot].value : nullptr; }
  Inputs inputs() const;

  size_t output_count() const { return outputs_.size(); }
  const Value* output(size_t slot = 0) const {
    return slot < outputs_.size() ? outputs_[slot] : nullptr;
  }
  Value* output(size_t slot = 0) { return slot < outputs_.size() ? outputs_[slot] : nullptr; }
  bool output_is_used(size_t slot) const { return output(slot) && !output(slot)->uses().empty(); }

  const Attribute* attribute(std::string_view key) const;
  /// Null if the attribute is absent or of another type.
  template <class T>
  const T* find(std::string_view key) const {
    const Attribute* found = attribute(key);
    return found ? std::get_if<T>(&found->value) : nullptr;
  }
  int64_t int_or(std::string_view key, int64_t fallback) const;
  float float_or(std::string_view key, float fallback) const;
  std::string_view string_or(std::string_view key, std::string_view fallback) const;
  std::vector<Graph*> subgraphs() const;

  /// Whether the node is in its graph: neither still staged nor erased.
  bool is_linked() const { return next_ != nullptr; }
  /// Constant-time order of two linked nodes of one graph.
  bool precedes(const Node& other) const { return order_ < other.order_; }

  void set_input(size_t slot, Value* value);
  /// Creates an unnamed value in that slot.
  Value* add_output(size_t slot);
  /// Makes the slots up to `count` exist, omitted unless they are set.
  void reserve_outputs(size_t count);

 private:
  friend class Graph;

  struct Operand {
    Value* value = nullptr;
    uint32_t use_index = 0;
  };

  void add_use(size_t slot);
  void drop_use(size_t slot);

  Graph* graph_;
  std::vector<Operand> inputs_;
  std::vector<Value*> outputs_;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
  uint64_t order_ = 0;
};

}  // namespace graft
