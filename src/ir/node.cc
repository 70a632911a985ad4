#include "graft/node.h"

#include "base/strings.h"
#include "graft/model.h"
#include "graft/text.h"
#include "ir/walk.h"

namespace graft {

std::string to_string(OpId op) {
  return printable(op.domain.empty() ? std::string(op.type) : text("{}.{}", op.domain, op.type));
}

std::string to_string(const Value* value) { return value ? quote(value->name) : "nothing"; }

std::string to_string(const Node& node) { return text("{} {}", node.op(), quote(label(node))); }

Inputs Node::inputs() const {
  Inputs values;
  values.reserve(inputs_.size());
  for (const Operand& operand : inputs_) values.push_back(operand.value);
  return values;
}

const Attribute* Node::attribute(std::string_view key) const {
  for (const Attribute& candidate : attributes)
    if (candidate.name == key) return &candidate;
  return nullptr;
}

int64_t Node::int_or(std::string_view key, int64_t fallback) const {
  const auto* found = find<int64_t>(key);
  return found ? *found : fallback;
}

float Node::float_or(std::string_view key, float fallback) const {
  const auto* found = find<float>(key);
  return found ? *found : fallback;
}

std::string_view Node::string_or(std::string_view key, std::string_view fallback) const {
  const auto* found = find<std::string>(key);
  return found ? std::string_view(*found) : fallback;
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& held : attributes) {
    if (const auto* one = std::get_if<Graph*>(&held.value)) graphs.push_back(*one);
    if (const auto* many = std::get_if<std::vector<Graph*>>(&held.value))
      graphs.insert(graphs.end(), many->begin(), many->end());
  }
  return graphs;
}

void Node::set_input(size_t slot, Value* value) {
  if (slot >= inputs_.size()) inputs_.resize(slot + 1);
  if (is_linked()) drop_use(slot);
  inputs_[slot].value = value;
  if (is_linked()) add_use(slot);
}

Value* Node::add_output(size_t slot) {
  reserve_outputs(slot + 1);
  Value* value = graph_->make_value({});
  value->producer_ = this;
  value->output_slot_ = static_cast<uint32_t>(slot);
  return outputs_[slot] = value;
}

void Node::reserve_outputs(size_t count) {
  if (count > outputs_.size()) outputs_.resize(count);
}

void Node::add_use(size_t slot) {
  Value* value = inputs_[slot].value;
  if (!value) return;
  inputs_[slot].use_index = static_cast<uint32_t>(value->uses_.size());
  value->uses_.push_back({this, static_cast<uint32_t>(slot)});
  if (this == &graph_->sink()) ++value->output_uses_;
}

// In constant time, since one mask may be read by thousands of layers.
void Node::drop_use(size_t slot) {
  const auto [value, index] = inputs_[slot];
  if (!value) return;
  const Use moved = value->uses_[index] = value->uses_.back();
  moved.node->inputs_[moved.slot].use_index = index;
  value->uses_.pop_back();
  if (this == &graph_->sink()) --value->output_uses_;
}

}  // namespace graft
