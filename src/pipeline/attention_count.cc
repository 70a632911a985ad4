#include "pipeline/attention_count.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ir/walk.h"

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

bool leads_to_product(const Node& softmax, Direction direction) {
  std::vector<const Node*> nodes = {&softmax};
  std::unordered_set<const Node*> seen;
  bool found = false;
  const auto reach = [&](const Node* node) {
    if (!node || !seen.insert(node).second) return;
    found = found || multiplies_activations(*node);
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

AttentionCount count_attentions(const Model& model) {
  AttentionCount count;
  for (const Graph* graph : all_graphs(model)) {
    for (const Node* node : graph->nodes()) {
      const std::string_view domain = node->op().domain;
      if ((domain.empty() || domain == kMicrosoftDomain) && node->op_type.ends_with("Attention"))
        ++count.fused;
      if (node->is("Softmax") && leads_to_product(*node, Direction::to_inputs) &&
          leads_to_product(*node, Direction::to_outputs))
        ++count.spelled_out;
    }
  }
  return count;
}

}  // namespace graft
