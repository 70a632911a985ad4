#include "rewrite/sweep.h"

#include "rewrite/engine.h"

namespace graft {

void for_each_node(Rewriter& rewriter, const std::function<void(const Node&)>& visit) {
  for (Graph* graph : rewritable_graphs(rewriter.model()))
    for (const Node* node : graph->nodes())
      if (node->is_linked()) visit(*node);
}

void settle(Rewriter& rewriter, const std::function<bool(const Node&)>& step) {
  for (bool changed = true; std::exchange(changed, false);)
    for_each_node(rewriter, [&](const Node& node) { changed = step(node) || changed; });
}

}  // namespace graft
