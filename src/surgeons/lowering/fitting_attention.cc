// Takes out of an attention what the provider's kernel refuses, and no more.
#include <algorithm>

#include "rewrite/interface.h"
#include "surgeons/lowering/attention_builder.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/group_query_attention.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

// What the kernel does before it attends, in the order in which it does it. A step can be moved in
// front of the kernel only together with those before it.
enum class Step : uint8_t { unpack, normalize, rotate };

// The same node, but for the steps up to `last`. Null if the width of a packed input is not known.
const Node* without_steps(Match& m, Edit& edit, Step last, int64_t heads, int64_t kv_heads) {
  const Node& node = m.root();
  Inputs inputs = node.inputs();
  inputs.resize(gqa::kNewTokens + 1);
  Attributes changes;
  if (!inputs[gqa::kKey]) {
    const int64_t size = static_size(edit, inputs[0], -1).value_or(0) / (heads + 2 * kv_heads);
    if (size == 0) return nullptr;
    std::ranges::copy(split(edit, inputs[0], 2, {heads * size, kv_heads * size, kv_heads * size}),
                      inputs.begin());
  }
  // A layer that borrows another's cache brings no keys of its own.
  std::vector<std::pair<size_t, int64_t>> operands = {{gqa::kQuery, heads}};
  if (static_size(edit, inputs[gqa::kKey], 1) != 0) operands.emplace_back(gqa::kKey, kv_heads);
  if (last >= Step::normalize && inputs[gqa::kQueryNorm]) {
    for (const auto& [slot, count] : operands) {
      const Norm norm = norm_of_heads(edit, node, expose_heads(edit, inputs[slot], count),
                                      gqa::kQueryNorm + slot);
      inputs[slot] = hide_heads(edit, normalized_for_provider(m, edit, norm));
    }
    inputs[gqa::kQueryNorm] = inputs[gqa::kKeyNorm] = nullptr;
    changes = {{"qk_norm_epsilon", {}}, {"q_norm_epsilon", {}}, {"k_norm_epsilon", {}}};
  }
  if (last >= Step::rotate && node.int_or("do_rotary", 0) == 1) {
    const Rotation rotation = rotation_inside(edit, node);
    for (const auto& [slot, count] : operands)
      inputs[slot] = rotated_for_provider(m, edit, inputs[slot], count, rotation);
    inputs[gqa::kCos] = inputs[gqa::kSin] = inputs[gqa::kPositions] = nullptr;
    changes.insert(changes.end(), {{"do_rotary", {}}, {"rotary_interleaved", {}}});
  }
  while (!inputs.back()) inputs.pop_back();
  return &edit.copy_of(node, inputs, changes);
}

// The window is still an attribute, so a cache that keeps every token gives the same results.
Outcome keep_whole_cache(Match& m, Edit& edit) {
  const Node& node = m.root();
  const Value* past = node.input(gqa::kPastKey);
  const std::optional<int64_t> slots = static_size(edit, past, 2);
  const std::optional<int64_t> added = static_size(edit, node.input(gqa::kQuery), 1);
  if (slots && added && m.scalar(node.input(gqa::kTotalLength)) > *slots + *added)
    return m.decline("unproven",
                     "{} must have room for all past tokens, as {} cannot drop old ones",
                     m.describe(past), provider_of(m));
  surgeons::require_of_callers(
      edit, "the caches of layers with a sliding window are as long as those of the others");
  return edit.replace(node, edit.copy_of(node, node.inputs(), {{"sliding_window_cache", {}}}));
}

}  // namespace

Outcome fit_attention(Match& m, Edit& edit) {
  constexpr size_t kMask = 3;
  const Node& node = m.root();
  if (const DType dtype = m.dtype(node.input(0));
      m.dtype(node.input(kMask)) == DType::boolean && is_float(dtype)) {
    Inputs inputs = node.inputs();
    inputs[kMask] = masked(edit, nullptr, inputs[kMask], dtype);
    const Node& additive = edit.copy_of(node, inputs);
    if (provider_makes(m, additive.output())) return edit.replace(node, additive);
  }
  return standard_attention(m, edit);
}

Outcome fit_group_query_attention(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(prove_gqa_understood(m));
  int64_t heads = 0, kv_heads = 0;
  GRAFT_TRY(read_count(m, "num_heads", heads));
  GRAFT_TRY(read_count(m, "kv_num_heads", kv_heads));
  for (const Step last : {Step::unpack, Step::normalize, Step::rotate}) {
    const Node* lighter = without_steps(m, edit, last, heads, kv_heads);
    if (lighter && provider_makes(m, lighter->output())) return edit.replace(node, *lighter);
  }
  if (node.int_or("sliding_window_cache", 0) != 0) return keep_whole_cache(m, edit);
  return lower_attention_kernel(m, edit, Vocabulary::provider);
}

}  // namespace graft::lowering
