#include "analysis/analysis.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

// A vector, laid along one of `rank` axes.
const Value* along(Edit& edit, const Value* vector, int64_t axis, int64_t rank) {
  Ints sizes(static_cast<size_t>(rank), 1);
  sizes[static_cast<size_t>(axis)] = -1;
  return fold(edit, "Reshape", {vector, edit.ints(sizes)});
}

// For each slab of `update` up to `axis`, its coordinates in the cache: [..., S, axis + 1]. Each
// coordinate is put in its place by a one-hot vector, so that broadcasting makes the grid.
const Value* coordinates(Edit& edit, const Value* update, int64_t axis, const Value* rows) {
  if (axis == 0) return rows;
  const auto placed = [&](const Value* coordinate, int64_t place) {
    Ints one_hot(static_cast<size_t>(axis + 1));
    one_hot[static_cast<size_t>(place)] = 1;
    return fold(edit, "Mul", {coordinate, edit.ints(one_hot)});
  };
  const Value* sum = placed(rows, axis);
  for (int64_t outer = 0; outer < axis; ++outer) {
    const Value* index = along(edit, count_up(edit, size_of(edit, update, outer)), outer, axis + 2);
    sum = fold(edit, "Add", {sum, placed(index, outer)});
  }
  return sum;
}

}  // namespace

Outcome tensor_scatter(Match& m, Edit& edit) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"axis", "mode"}));
  GRAFT_TRY(prove_inputs(m, {0, 1}, 3));
  const Value* cache = node.input(0);
  const Value* update = node.input(1);
  const Shape* shape = m.shape(cache) ? m.shape(cache) : m.shape(update);
  if (!shape)
    return m.decline("unproven", "the rank of {} is needed, but {}", cache,
                     m.analysis().explain_unknown(cache));
  auto axis =
      static_cast<int64_t>(normalize_axis(node.int_or("axis", -2), shape->size()).value_or(0));
  const std::string_view mode = node.string_or("mode", "linear");
  if (axis == 0 || (mode != "linear" && mode != "circular"))
    return m.decline("malformed", "{} cannot write along axis {} of {} in the mode {}", node,
                     node.int_or("axis", -2), m.describe(cache), quote(mode));

  // An update is never longer than its cache.
  const Value* rows = count_up(edit, size_of(edit, update, axis), static_size(edit, cache, axis));
  const Value* capacity = size_of(edit, cache, axis);
  const bool single = static_size(edit, cache, 0) == 1;
  if (single) {
    cache = squeeze(edit, cache, {0});
    update = squeeze(edit, update, {0});
    --axis;
  }
  rows = along(edit, rows, axis, axis + 2);
  if (const Value* starts = node.input(2)) {
    rows = edit.op("Add", {rows, single ? starts : along(edit, starts, 0, axis + 2)});
    if (mode == "circular") rows = edit.op("Mod", {rows, capacity});
  }
  const Value* result =
      edit.op("ScatterND", {cache, coordinates(edit, update, axis, rows), update});
  return replace_outputs(m, edit, {single ? unsqueeze(edit, result, {0}) : result});
}

}  // namespace graft::lowering

namespace graft::surgeons {

Surgeon tensor_scatter_to_scatter_nd() {
  return {.name = "TensorScatterToScatterND",
          .summary = "Turns a TensorScatter into a ScatterND at computed coordinates.",
          .declines = {"malformed", "unproven"},
          .run = lowering::lowering_each({{"TensorScatter", lowering::tensor_scatter}})};
}

}  // namespace graft::surgeons
