#include <unordered_set>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "surgeons/cleanup/common.h"
#include "tensor/numbers.h"
#include "tensor/scan.h"

namespace graft::surgeons {
namespace {

constexpr size_t kFirstStateSlot = 5;

bool has_only_zeros(const Tensor& tensor) {
  return is_numeric(tensor.dtype()) && is_readable(tensor) &&
         !any_number(tensor, [](double number) { return number != 0; });
}

// Exporters make the zeros once for all layers, and then size them by the batch and cut them.
bool is_made_of_zeros(Analysis& analysis, const Value* value) {
  std::unordered_set<const Value*> seen;
  for (Inputs pending = {value}; !pending.empty();) {
    const Value* next = pending.back();
    pending.pop_back();
    if (!next) return false;
    if (!seen.insert(next).second) continue;
    const Node* node = next->producer();
    if (const Tensor* known = analysis.constant(next)) {
      if (!has_only_zeros(*known)) return false;
    } else if (const Node* filled = cleanup::ordinary_producer(next, "ConstantOfShape")) {
      const auto* fill = filled->find<Tensor>("value");
      if (fill && !has_only_zeros(*fill)) return false;
    } else if (node && node->is("Concat")) {
      std::ranges::copy(node->inputs(), std::back_inserter(pending));
    } else if (node && (has_trait(node->op(), Trait::moves_data) ||
                        (is_cast(*node) && is_numeric(analysis.dtype(next))))) {
      pending.push_back(node->input(0));
    } else {
      return false;
    }
  }
  return true;
}

void drop_zero_states(Rewriter& rewriter, const Node& layer) {
  if (is_unused(layer) || has_attribute_references(layer)) return;
  Inputs inputs = layer.inputs();
  const size_t end = std::min(inputs.size(), kFirstStateSlot + (layer.is("LSTM") ? 2 : 1));
  for (size_t slot = kFirstStateSlot; slot < end; ++slot)
    if (is_made_of_zeros(rewriter.analysis(), inputs[slot])) inputs[slot] = nullptr;
  if (inputs == layer.inputs()) return;
  std::ignore = rewriter.rewrite(
      layer, [&](Match&, Edit& edit) { return edit.replace(layer, edit.copy_of(layer, inputs)); });
}

}  // namespace

Surgeon remove_zero_states() {
  return {.name = "RemoveZeroStates",
          .summary =
              "Leaves out the initial state of an LSTM, GRU or RNN where it is all zeros, as it is "
              "by default.",
          .run = Surgeon::visiting({{{"GRU", "LSTM", "RNN"}, drop_zero_states}})};
}

}  // namespace graft::surgeons
