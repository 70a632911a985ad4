#include "surgeons/lowering/lowering.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "ir/walk.h"

namespace graft::lowering {

std::function<void(Rewriter&)> lowering_each(const std::vector<Lowering>& lowerings) {
  std::vector<Rewriter::Visitor> visitors;
  visitors.reserve(lowerings.size());
  for (const Lowering& lowering : lowerings)
    visitors.push_back({{lowering.op}, [lowering](Rewriter& rewriter, const Node& node) {
                          if (!lowering.concerns || lowering.concerns(rewriter, node))
                            std::ignore = lower(rewriter, node, lowering.rewrite);
                        }});
  return Surgeon::visiting(std::move(visitors));
}

Outcome lower(Rewriter& rewriter, const Node& node, const Rewrite& rewrite) {
  return rewriter.rewrite(node, [&](Match& m, Edit& edit) {
    if (has_attribute_references(node))
      return m.decline("unproven", "the attributes of {} are set by its function's callers", node);
    if (is_unused(node) && !node.output()) return m.decline("malformed", "{} has no output", node);
    return rewrite(m, edit);
  });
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

Outcome prove_unset(Match& m, std::initializer_list<std::string_view> attributes) {
  for (const std::string_view name : attributes)
    if (const int64_t value = m.root().int_or(name, 0); value != 0)
      return m.decline("unknown-attribute", "graft cannot lower {} with {}={}", m.root(), name,
                       value);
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
  if (is_unused(node)) return edit.replace(node.output(), results[0]);
  for (size_t slot = 0; slot < results.size(); ++slot)
    if (node.output_is_used(slot)) GRAFT_TRY(edit.replace(node.output(slot), results[slot]));
  return Outcome::ok();
}

}  // namespace graft::lowering
