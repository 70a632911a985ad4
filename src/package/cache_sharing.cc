#include "package/cache_sharing.h"

#include <algorithm>

#include "graft/model.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

bool is_only_returned(const Value* present) {
  return present && present->uses().size() == 1 &&
         present->uses().front().node == &present->graph().sink();
}

// Another layer may take it for its past, if that one gives no cache of its own. The kernel goes
// by the lengths that it is given, and not by the size of the buffer.
bool is_only_returned_or_borrowed(const Value* present, uint32_t past_slot) {
  const auto borrows = [&](const Use& use) {
    const Node& node = *use.node;
    return node.is(gqa::kOp) && use.slot == past_slot && &node.graph() == &present->graph() &&
           !node.output_is_used(1) && !node.output_is_used(2);
  };
  return present && present->is_output() &&
         std::ranges::count_if(present->uses(), borrows) + 1 == std::ssize(present->uses());
}

}  // namespace

Cache kind_of_cache(const Value& past) {
  const auto is_updated_in_place = [](const Use& use) {
    const Node& node = *use.node;
    return node.is("TensorScatter") || node.is("ScatterND") ||
           node.op_type.starts_with("DecoderMasked") ||
           (node.is(mha::kOp) && node.input(mha::kPastLength));
  };
  if (std::ranges::any_of(past.uses(), is_updated_in_place)) return Cache::fixed;
  if (past.uses().size() != 1) return Cache::growing;
  const auto [node, slot] = past.uses().front();
  if (!node->is(gqa::kOp) || (slot != gqa::kPastKey && slot != gqa::kPastValue) ||
      &node->graph() != &past.graph())
    return Cache::growing;
  const Value* present = node->output(slot - gqa::kPastKey + 1);
  return is_only_returned_or_borrowed(present, slot) ? Cache::shareable : Cache::growing;
}

Cache kind_of_state(const Value& past) {
  if (past.uses().size() != 1) return Cache::growing;
  const Node& node = *past.uses().front().node;
  if (node.op_type == "LinearAttention" || node.op_type == "CausalConvWithState")
    return is_only_returned(node.output(1)) ? Cache::shareable : Cache::growing;
  return node.op().domain == kMicrosoftDomain ? Cache::fixed : Cache::growing;
}

}  // namespace graft
