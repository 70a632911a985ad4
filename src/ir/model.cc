#include "graft/model.h"

#include <algorithm>

namespace graft {
namespace {

// Order labels are spaced so that most insertions find a free one.
constexpr uint64_t kOrderStride = uint64_t{1} << 32;
constexpr uint64_t kInsertionStride = uint64_t{1} << 20;

}  // namespace

int64_t Opsets::version(std::string_view domain) const {
  for (const Import& import : imports)
    if (import.domain == domain || (domain.empty() && import.domain == "ai.onnx"))
      return import.version;
  return 0;
}

Graph::Graph(Model& model, Opsets& opsets, Node* parent)
    : model_(&model), opsets_(&opsets), parent_(parent), source_(*this, ""), sink_(*this, "") {
  source_.next_ = sink_.next_ = &sink_;
  sink_.previous_ = &source_;
  sink_.order_ = UINT64_MAX;
}

std::vector<Value*> Graph::initializers() const {
  std::vector<Value*> live;
  if (initializers_.empty()) return live;
  // One that was removed and set again is listed twice.
  const auto [lowest, highest] = std::ranges::minmax(initializers_, {}, &Value::id);
  std::vector<bool> seen(highest->id() - lowest->id() + 1);
  for (Value* value : initializers_) {
    auto listed = seen[value->id() - lowest->id()];
    if ((value->initializer_ || value->sparse_initializer_) && !listed) live.push_back(value);
    listed = true;
  }
  return live;
}

template <class NodeType>
std::vector<NodeType*> Graph::list_nodes() const {
  std::vector<NodeType*> list(unchanged_nodes_.begin(), unchanged_nodes_.end());
  if (!list.empty()) return list;
  for (Node* node = source_.next_; node != &sink_; node = node->next_) list.push_back(node);
  return list;
}

std::vector<Node*> Graph::nodes() {
  if (unchanged_nodes_.empty()) unchanged_nodes_ = list_nodes<Node>();
  return unchanged_nodes_;
}

std::vector<const Node*> Graph::nodes() const { return list_nodes<const Node>(); }

std::vector<Graph*> Graph::subgraphs() const {
  std::vector<Graph*> graphs;
  if (!ever_had_subgraphs_) return graphs;
  for (const Node* node : nodes())
    for (Graph* nested : node->subgraphs()) graphs.push_back(nested);
  return graphs;
}

Value* Graph::make_value(std::string value_name) {
  Value& value = values_.emplace_back(*this, model_->value_count_++);
  value.name = std::move(value_name);
  return &value;
}

void Graph::insert_input(size_t position, Value* value) {
  value->is_input_ = true;
  inputs_.insert(inputs_.begin() + static_cast<ptrdiff_t>(position), value);
}

void Graph::remove_input(Value* value) {
  value->is_input_ = false;
  std::erase(inputs_, value);
}

void Graph::add_output(Value* value, Declaration declaration) {
  sink_.set_input(sink_.input_count(), value);
  output_declarations.push_back(std::move(declaration));
}

void Graph::set_initializer(Value* value, Tensor tensor) {
  if (!value->initializer_) initializers_.push_back(value);
  value->initializer_ = std::make_unique<Tensor>(std::move(tensor));
}

void Graph::set_initializer(Value* value, SparseTensor tensor) {
  if (!value->sparse_initializer_) initializers_.push_back(value);
  value->sparse_initializer_ = std::make_unique<SparseTensor>(std::move(tensor));
}

void Graph::remove_initializer(Value* value) {
  value->initializer_.reset();
  value->sparse_initializer_.reset();
}

Node* Graph::make_node(OpId op) { return &nodes_.emplace_back(*this, op); }

void Graph::insert_before(Node& position, Node& node) {
  unchanged_nodes_.clear();
  if (node.is_linked()) {
    node.previous_->next_ = node.next_;
    node.next_->previous_ = node.previous_;
  } else {
    for (size_t slot = 0; slot < node.input_count(); ++slot) node.add_use(slot);
  }
  Node& previous = *position.previous_;
  if (position.order_ - previous.order_ < 2) make_room_after(previous);
  const uint64_t stride = &position == &sink_ ? kOrderStride : kInsertionStride;
  node.order_ = previous.order_ + std::min(stride, (position.order_ - previous.order_) / 2);
  node.previous_ = &previous;
  node.next_ = &position;
  previous.next_ = position.previous_ = &node;
}

// Dietz and Sleator's rule: respace the shortest following run that is sparse enough.
void Graph::make_room_after(Node& node) {
  uint64_t count = 1;
  Node* end = node.next_;
  for (; end != &sink_ && end->order_ - node.order_ < count * count * kInsertionStride; ++count)
    end = end->next_;
  const uint64_t stride = std::min(kOrderStride, (end->order_ - node.order_) / count);
  for (Node* at = node.next_; at != end; at = at->next_)
    at->order_ = at->previous_->order_ + stride;
}

void Graph::erase(Node& node) {
  for (Graph* nested : node.subgraphs()) {
    for (size_t slot = 0; slot < nested->sink_.input_count(); ++slot)
      nested->sink_.set_input(slot, nullptr);
    for (Node* inner : nested->nodes()) erase(*inner);
  }
  for (size_t slot = 0; slot < node.input_count(); ++slot) node.drop_use(slot);
  // A graph always has its sink, which is left without inputs.
  if (&node == &node.graph_->sink_) {
    node.inputs_.clear();
    node.graph_->output_declarations.clear();
    return;
  }
  node.graph_->unchanged_nodes_.clear();
  node.previous_->next_ = node.next_;
  node.next_->previous_ = node.previous_;
  node.previous_ = node.next_ = nullptr;
}

Model::Model() { make_graph(opsets, nullptr); }

Graph* Model::make_graph(Opsets& scope, Node* parent) {
  if (parent) parent->graph().ever_had_subgraphs_ = true;
  return &graphs_.emplace_back(*this, scope, parent);
}

}  // namespace graft
