#pragma once

#include <algorithm>
#include <unordered_set>
#include <vector>

#include "graft/questions.h"
#include "graft/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"

// Following a result to where it goes.
namespace graft::weights {

enum class Next : uint8_t { stop, follow, found };

/// Goes forward from a node, the nearest readers first. A role shows within a layer or so.
template <class Judge>
bool reaches(const Node& start, Judge judge) {
  constexpr size_t kMostNodes = 64;
  std::vector<const Node*> nodes = {&start};
  std::unordered_set<const Node*> seen;
  for (size_t at = 0; at < std::min(nodes.size(), kMostNodes); ++at) {
    for (size_t slot = 0; slot < nodes[at]->output_count(); ++slot) {
      if (!nodes[at]->output(slot)) continue;
      for (const Use& use : nodes[at]->output(slot)->uses()) {
        const Next next = judge(*use.node, use.slot);
        if (next == Next::found) return true;
        if (next == Next::follow && seen.insert(use.node).second) nodes.push_back(use.node);
      }
    }
  }
  return false;
}

inline bool passes_on(const Node& node, size_t slot) {
  return node.is("Concat") ||
         (slot == 0 && (has_trait(node.op(), Trait::moves_data) || is_cast(node)));
}

inline bool is_attention(const Node& node) {
  return node.is("Attention") || node.is(mha::kOp) || node.is(gqa::kOp);
}

}  // namespace graft::weights
