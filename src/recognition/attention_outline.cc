#include "recognition/attention_outline.h"

#include <algorithm>
#include <array>
#include <unordered_set>

namespace graft {
namespace {

// What exporters put on either side of the softmax: scales, masks, caps, sinks, guards against
// NaN, dropout, and changes of type or layout.
constexpr auto kAroundSoftmax =
    std::to_array<std::string_view>({"Add",       "Cast",           "CastLike",
                                     "Clip",      "Concat",         "DequantizeLinear",
                                     "Div",       "Dropout",        "DynamicQuantizeLinear",
                                     "Expand",    "Identity",       "Max",
                                     "Mul",       "QuantizeLinear", "Reshape",
                                     "Slice",     "Split",          "Squeeze",
                                     "Sub",       "Tanh",           "Transpose",
                                     "Unsqueeze", "Where"});
constexpr size_t kMostNodesAround = 64;

bool is_around_softmax(const Node& node) {
  return std::ranges::find(kAroundSoftmax, node.op_type) != kAroundSoftmax.end();
}

bool is_product(const Node& node) {
  return node.op_type == "MatMul" || node.op_type == "Einsum" || node.op_type == "FusedMatMul" ||
         node.op_type == "MatMulInteger";
}

bool is_weight(const Value* value) {
  for (; value && value->producer(); value = value->producer()->input(0)) {
    const Node& node = *value->producer();
    if (!node.is("Cast") && !node.is("Transpose") && !node.is("Identity") &&
        !node.is("DequantizeLinear"))
      return node.is("Constant");
  }
  return value && value->initializer();
}

// A router or a classifier multiplies by weights, and an attention multiplies two activations.
bool multiplies_activations(const Node& node) {
  return is_product(node) && !is_weight(node.input(0)) && !is_weight(node.input(1));
}

enum class Direction : uint8_t { to_inputs, to_outputs };

const Node* nearest_product(const Node& softmax, Direction direction) {
  std::vector<const Node*> nodes = {&softmax};
  std::unordered_set<const Node*> seen;
  const Node* found = nullptr;
  const auto reach = [&](const Node* node) {
    if (!node || !seen.insert(node).second) return;
    if (!found && multiplies_activations(*node)) found = node;
    if (is_around_softmax(*node)) nodes.push_back(node);
  };
  for (size_t next = 0; next < std::min(nodes.size(), kMostNodesAround) && !found; ++next) {
    const Node& node = *nodes[next];
    if (direction == Direction::to_inputs) {
      for (const Value* input : node.inputs()) reach(input ? input->producer() : nullptr);
    } else if (node.output()) {
      for (const Use& use : node.output()->uses()) reach(use.node);
    }
  }
  return found;
}

}  // namespace

const Node* product_weighted_by(const Node& softmax) {
  return nearest_product(softmax, Direction::to_inputs)
             ? nearest_product(softmax, Direction::to_outputs)
             : nullptr;
}

}  // namespace graft
