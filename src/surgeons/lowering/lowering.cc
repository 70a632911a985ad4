#include "surgeons/lowering/lowering.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "ir/walk.h"
#include "rewrite/engine.h"

namespace graft::lowering {
namespace {

// For a graph of nothing but ONNX Runtime's operators, which need not import the default domain.
constexpr int64_t kOpsetWhereNoneIsImported = 17;

bool has_used_output(const Node& node) {
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (node.output_is_used(slot)) return true;
  return false;
}

}  // namespace

std::function<void(Rewriter&)> each_of(std::vector<Lowering> lowerings) {
  return [lowerings = std::move(lowerings)](Rewriter& rewriter) {
    for (Graph* graph : rewritable_graphs(rewriter.model())) {
      for (Node* node : graph->nodes()) {
        const auto found = std::ranges::find(lowerings, node->op(), &Lowering::op);
        if (found == lowerings.end() || !node->is_linked()) continue;
        if (!found->concerns || found->concerns(rewriter, *node))
          (void)lower(rewriter, *node, found->rewrite);
      }
    }
  };
}

Outcome lower(Rewriter& rewriter, Node& node, const Rewrite& rewrite) {
  Opsets& opsets = node.graph().opsets();
  const bool imports_standard = opsets.version() != 0;
  if (!imports_standard) {
    const int64_t of_model = rewriter.model().opsets.version();
    opsets.imports.push_back({"", of_model != 0 ? of_model : kOpsetWhereNoneIsImported});
  }
  Outcome outcome = rewriter.rewrite(node, [&](Match& m, Edit& edit) {
    if (has_attribute_references(node))
      return m.decline("unproven", "the attributes of {} are set by its function's callers", node);
    if (!has_used_output(node) && !node.output())
      return m.decline("malformed", "{} has no output", node);
    return rewrite(m, edit);
  });
  if (!outcome && !imports_standard) opsets.imports.pop_back();
  return outcome;
}

Outcome prove_inputs(Match& m, std::initializer_list<size_t> required, size_t understood) {
  const Node& node = m.root();
  for (const size_t slot : required)
    if (!node.input(slot)) return m.decline("malformed", "{} lacks input {}", node, slot);
  for (size_t slot = understood; slot < node.input_count(); ++slot)
    if (node.input(slot))
      return m.decline("extra-input", "graft cannot lower input {} of {}, {}", slot, node,
                       node.input(slot));
  return Outcome::ok();
}

Outcome prove_paired(Match& m, size_t first, size_t second) {
  const Node& node = m.root();
  if (!node.input(first) == !node.input(second)) return Outcome::ok();
  return m.decline("malformed", "{} has only one of inputs {} and {}", node, first, second);
}

Outcome read_count(Match& m, std::string_view attribute, int64_t& count) {
  count = m.root().int_or(attribute, 0);
  if (count > 0 && count <= INT32_MAX) return Outcome::ok();
  return m.decline("malformed", "{} needs a positive 32-bit {}, not {}", m.root(), attribute,
                   count);
}

Outcome read_float_type(Match& m, std::initializer_list<size_t> slots, DType& dtype) {
  const Node& node = m.root();
  const auto* known = std::ranges::find_if(
      slots, [&](size_t slot) { return m.dtype(node.input(slot)) != DType::undefined; });
  const Value* witness = node.input(known == slots.end() ? *slots.begin() : *known);
  dtype = m.dtype(witness);
  return m.prove_dtype(witness, {DType::float32, DType::float16, DType::bfloat16, DType::float64});
}

Outcome read_rank(Match& m, const Value* value, std::initializer_list<size_t> permitted,
                  size_t& rank) {
  const Shape* shape = m.shape(value);
  if (!shape)
    return m.decline("unproven", "what {} does depends on the rank of {}, but {}", m.root(), value,
                     m.analysis().explain_unknown(value));
  rank = shape->size();
  if (std::ranges::find(permitted, rank) != permitted.end()) return Outcome::ok();
  return m.decline("malformed", "{} cannot take {}", m.root(), m.describe(value));
}

Outcome replace_outputs(Match& m, Edit& edit, const Inputs& results) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_outputs_unused(node, results.size()));
  // A node that nothing reads goes with its first output.
  if (!has_used_output(node)) return edit.replace(node.output(), results[0]);
  for (size_t slot = 0; slot < results.size(); ++slot)
    if (node.output_is_used(slot)) GRAFT_TRY(edit.replace(node.output(slot), results[slot]));
  return Outcome::ok();
}

}  // namespace graft::lowering
