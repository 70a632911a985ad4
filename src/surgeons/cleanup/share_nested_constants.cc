#include <algorithm>
#include <unordered_map>

#include "ir/walk.h"
#include "surgeons/cleanup/common.h"
#include "surgeons/cleanup/equal_constants.h"

namespace graft::surgeons {
namespace {

// Operands stay where they are, since ONNX's shape inference does not look outside for them.
Inputs weights_under(const Graph& main) {
  Inputs weights;
  for (const Graph* graph : graphs_under(main)) {
    std::ranges::copy_if(values_of(*graph), std::back_inserter(weights), [](const Value* value) {
      const Tensor* tensor = cleanup::stored_tensor(*value);
      return tensor && tensor->size() > cleanup::kLargestOperand && !value->is_input() &&
             !value->uses().empty();
    });
  }
  return weights;
}

void store_once(Rewriter& rewriter) {
  const Graph& main = rewriter.model().graph();
  if (main.subgraphs().empty()) return;
  const std::vector<Inputs> groups = cleanup::equal_constants(weights_under(main));
  // For each group, the one that the main graph holds.
  Inputs kept(groups.size());
  std::unordered_map<const Graph*, std::vector<std::pair<const Value*, size_t>>> copies;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (const Value* value : groups[group]) {
      if (&value->graph() != &main) copies[&value->graph()].emplace_back(value, group);
      if (&value->graph() == &main && value->initializer()) kept[group] = value;
    }
  }
  for (const Graph* graph : graphs_under(main)) {
    if (!copies.contains(graph)) continue;
    Inputs staged = kept;
    const auto read_from_main = [&](Match&, Edit& edit) {
      for (const auto& [value, group] : copies[graph]) {
        if (!staged[group])
          staged[group] =
              edit.initializer(rewriter.unique_name(value->name), *cleanup::stored_tensor(*value));
        GRAFT_TRY(edit.replace(value, staged[group]));
      }
      edit.count_as(copies[graph].size());
      return Outcome::ok();
    };
    if (rewriter.rewrite(graph->sink(), read_from_main)) kept = staged;
  }
}

}  // namespace

Surgeon share_nested_constants() {
  return {.name = "ShareNestedConstants",
          .summary =
              "Stores a weight once, in the main graph, where the branches of an If or other "
              "nested graphs each hold a copy.",
          .run = [](Rewriter& rewriter) {
            cleanup::unlist_constants(rewriter);
            if (rewriter.model().ir_version >= 4) store_once(rewriter);
          }};
}

}  // namespace graft::surgeons
