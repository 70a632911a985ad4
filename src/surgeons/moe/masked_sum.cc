#include "surgeons/moe/masked_sum.h"

#include <algorithm>
#include <unordered_map>

#include "graft/questions.h"

namespace graft::surgeons {
namespace {

// Moves `value` past the casts that alone read it, and returns its next reader.
const Node* next_reader(Analysis& analysis, const Value*& value) {
  const Node* reader = sole_reader(value);
  for (; reader && is_float_cast(analysis, *reader); reader = sole_reader(value))
    value = reader->output();
  return reader;
}

// Joins partial sums until one is left. Each is read once, so no term is counted twice.
Outcome trace_sum(Analysis& analysis, Inputs pending, const Value*& result) {
  std::unordered_map<const Node*, size_t> arrived;
  for (size_t left = pending.size(); left > 1;) {
    if (pending.empty()) return untraced("something else is added in among the experts");
    const Value* partial = pending.back();
    pending.pop_back();
    const Node* sum = next_reader(analysis, partial);
    if (!sum || !(sum->is("Add") || sum->is("Sum")))
      return untraced("{} must be read by the sum of the experts alone", partial);
    if (++arrived[sum] < sum->input_count()) continue;
    pending.push_back(result = sum->output());
    left -= sum->input_count() - 1;
  }
  return Outcome::ok();
}

}  // namespace

std::vector<Selection> find_selections(Analysis& analysis, const Graph& graph) {
  std::vector<Selection> selections;
  std::unordered_map<const Value*, size_t> positions;
  const auto is_id = [&](const Value* value) {
    return analysis.scalar(value) && is_integer(analysis.dtype(value));
  };
  for (const Node* node : graph.nodes()) {
    if (!node->is("Equal") || is_id(node->input(0)) == is_id(node->input(1))) continue;
    const Value* selected = node->input(is_id(node->input(0)) ? 1 : 0);
    if (!selected) continue;
    const auto [entry, is_new] = positions.try_emplace(selected, selections.size());
    if (is_new) selections.push_back({selected, {}});
    selections[entry->second].tests.push_back(node);
  }
  std::erase_if(selections, [](const Selection& found) { return found.tests.size() < 2; });
  return selections;
}

Outcome trace_branch(Analysis& analysis, const Value* selected, const Node& test, Branch& branch) {
  const Value* id = other_operand(test, selected);
  branch.id = analysis.constant(id)->ints().front();
  const Node* cast = sole_reader(test.output());
  const Value* value = cast && is_cast(*cast) ? cast->output() : nullptr;
  const Node* product = value ? next_reader(analysis, value) : nullptr;
  if (!product || !product->is("Mul")) return untraced("{} does not mask routing weights", test);
  branch.routing_weights = before_float_casts(analysis, other_operand(*product, value));

  value = product->output();
  const Node* sum = next_reader(analysis, value);
  if (!sum || !sum->is("ReduceSum")) return untraced("{} is not just summed", product->output());
  value = sum->output();
  const Node* weighting = next_reader(analysis, value);
  if (!weighting || !weighting->is("Mul"))
    return untraced("{} does not just weight an expert", sum->output());
  branch.term = weighting->output();
  branch.output = other_operand(*weighting, value);

  if (!reduces_last_axis(analysis, *sum) || sum->int_or("keepdims", 1) != 1)
    return untraced("{} must sum over the last axis and keep it", *sum);
  const Shape* shape = analysis.shape(selected);
  if (analysis.shape(id)->size() > (shape ? shape->size() : 1))
    return untraced("{} may have more axes than {}", id, selected);
  return Outcome::ok();
}

Outcome join_branches(Analysis& analysis, std::vector<Branch>& branches, const Value*& result) {
  std::ranges::sort(branches, {}, &Branch::id);
  Inputs terms;
  for (const Branch& branch : branches) {
    if (branch.id != std::ssize(terms))
      return untraced("its expert ids must be 0 to {}, each once, and one is {}",
                      branches.size() - 1, branch.id);
    if (branch.routing_weights != branches.front().routing_weights)
      return untraced("expert {} is weighted by {}, and expert 0 by {}", branch.id,
                      branch.routing_weights, branches.front().routing_weights);
    terms.push_back(branch.term);
  }
  return trace_sum(analysis, std::move(terms), result);
}

}  // namespace graft::surgeons
