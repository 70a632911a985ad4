// Surgeons that undo what other tools leave behind in a saved model.
#include "graft/surgeon.h"

namespace graft::surgeons {

Surgeon remove_memcpy() {
  Pattern p;
  const Var x = p.value("x");
  p.root(p.any_of({p.op("MemcpyToHost", {x}), p.op("MemcpyFromHost", {x})}));

  auto rewrite = [=](Match& m, Edit& edit) { return edit.replace(m.root().output(), m[x]); };

  return {.name = "RemoveMemcpy",
          .summary = "Bypasses the copies between host and device that ONNX Runtime inserted.",
          .rules = {{std::move(p), rewrite}}};
}

// A graph in memory defines each name once, so these two have nothing to run: asking for them
// makes the reader drop an identical second definition, which it would otherwise refuse.

Surgeon deduplicate_nodes() {
  return {.name = "DeduplicateNodes",
          .summary = "Drops a node that repeats an earlier one, output names included.",
          .traits = {.drops_repeated_nodes = true}};
}

Surgeon deduplicate_subgraph_initializers() {
  return {
      .name = "DeduplicateSubgraphInitializers",
      .summary = "Drops an initializer that repeats an earlier one of its graph, name included.",
      .traits = {.drops_repeated_initializers = true}};
}

}  // namespace graft::surgeons
