#include "rewrite/example.h"

#include <algorithm>
#include <unordered_set>

#include "analysis/analysis.h"
#include "graft/text.h"
#include "ir/walk.h"

namespace graft {
namespace {

constexpr size_t kMostNodesNoted = 160;

// The result of a replaced node is drawn, even if it could be computed ahead of time.
bool is_literal(const Value* value) {
  return (value->initializer() && !value->is_input()) || produced_by(value, "Constant");
}

Example::Step step_of(const Node& node, Analysis& analysis) {
  Example::Step step{to_string(node.op()), {}, {}, {}};
  for (const Value* input : node.inputs()) {
    if (!input) continue;
    if (!is_literal(input)) {
      step.inputs.push_back(input->name);
    } else if (const std::optional<double> number = analysis.scalar(input)) {
      step.details.push_back(text("{:.6g}", *number));
    } else {
      step.details.push_back(to_string(analysis.type(input)));
    }
  }
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (node.output(slot)) step.outputs.push_back(node.output(slot)->name);
  for (const Attribute& attribute : node.attributes) {
    if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
      step.details.push_back(text("{}={}", attribute.name, *integer));
    } else if (const auto* real = std::get_if<float>(&attribute.value)) {
      step.details.push_back(text("{}={:.6g}", attribute.name, *real));
    } else if (const auto* word = std::get_if<std::string>(&attribute.value)) {
      step.details.push_back(text("{}={}", attribute.name, *word));
    } else if (const auto* list = std::get_if<Ints>(&attribute.value)) {
      step.details.push_back(text("{}={}", attribute.name, *list));
    }
  }
  return step;
}

}  // namespace

ExampleRecorder::ExampleRecorder(const StagedRewrite& rewrite)
    : analysis_(rewrite.analysis), site_(label(rewrite.site)) {
  std::vector<const Node*> nodes;
  std::unordered_set<const Node*> seen;
  const auto reach = [&](const Value* value) {
    const Node* node = value ? value->producer() : nullptr;
    if (node && &node->graph() == &rewrite.site.graph() && !node->is("Constant") &&
        nodes.size() < kMostNodesNoted && seen.insert(node).second)
      nodes.push_back(node);
  };
  for (const auto& [original, replacement] : rewrite.replacements) reach(original);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows
  for (size_t done = 0; done < nodes.size(); ++done)
    std::ranges::for_each(nodes[done]->inputs(), reach);
  std::ranges::sort(nodes, [](const Node* a, const Node* b) { return a->precedes(*b); });
  for (const Node* node : nodes) nearby_.emplace_back(node, step_of(*node, analysis_));
}

Example ExampleRecorder::finish(const std::vector<Node*>& added) const {
  Example example{site_, {}, {}};
  for (const auto& [node, step] : nearby_)
    if (!node->is_linked()) example.before.push_back(step);
  for (const Node* node : added)
    if (!node->is("Constant")) example.after.push_back(step_of(*node, analysis_));
  return example;
}

}  // namespace graft
