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
  return is_only_returned(node->output(slot - gqa::kPastKey + 1)) ? Cache::shareable
                                                                  : Cache::growing;
}

Cache kind_of_state(const Value& past) {
  if (past.uses().size() != 1) return Cache::growing;
  const Node& node = *past.uses().front().node;
  if (node.op_type == "LinearAttention" || node.op_type == "CausalConvWithState")
    return is_only_returned(node.output(1)) ? Cache::shareable : Cache::growing;
  return node.op().domain == kMicrosoftDomain ? Cache::fixed : Cache::growing;
}

}  // namespace graft
