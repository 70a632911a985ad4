#include <algorithm>
#include <span>

#include "graft/surgeon.h"
#include "ir/walk.h"
#include "surgeons/cleanup/equal_constants.h"

namespace graft::surgeons {
namespace {

void deduplicate(Rewriter& rewriter, const Graph& graph) {
  Inputs values;
  // Inputs and outputs are known to callers by name.
  std::ranges::copy_if(graph.initializers(), std::back_inserter(values), [](const Value* value) {
    return !value->is_input() && !value->is_output();
  });
  for (const Inputs& group : cleanup::equal_constants(values)) {
    for (const Value* duplicate : std::span(group).subspan(1)) {
      std::ignore = rewriter.restructure(graph.sink(), [&](Match&, Edit& edit) {
        if (!duplicate->uses().empty()) return edit.replace(duplicate, group[0]);
        edit.discard(duplicate);
        return Outcome::ok();
      });
    }
  }
}

void merge_initializers(Rewriter& rewriter) {
  for (const Graph* graph : all_graphs(rewriter.model())) deduplicate(rewriter, *graph);
}

}  // namespace

Surgeon deduplicate_initializers() {
  return {.name = "DeduplicateInitializers",
          .summary = "Merges the initializers of a graph that have equal type, shape and bytes.",
          .run = merge_initializers};
}

}  // namespace graft::surgeons
