// Joining what was cut, cutting what was joined, and doing either twice.
#include <algorithm>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "rewrite/build.h"
#include "surgeons/cleanup/common.h"
#include "surgeons/cleanup/merge_slices.h"

namespace graft::surgeons {
namespace {

// Each link of a chain copies the operands of the one before.
constexpr size_t kMostJoined = 1024;

// Which stretch of one axis of its first input a Slice, Split or Gather gives in that output.
std::optional<AxisSlice> stretch_of(const NodeFacts& view, size_t slot) {
  if (view.node.is("Gather")) {
    const Tensor* index = view.constant(1);
    const std::optional<size_t> axis = view.axis(0);
    if (!axis || !index || index->size() != 1 || index->shape().size() > 1 ||
        !is_integer(index->dtype()))
      return std::nullopt;
    const int64_t place = index->ints().front();
    return AxisSlice{*axis, place < 0 ? (*view.shape(0))[*axis] + place : place, 1, 1};
  }
  const bool is_split = view.node.is("Split");
  const auto cuts = is_split ? view.pieces() : view.slices();
  if (!cuts || (!is_split && (cuts->size() != 1 || cuts->front().step != 1))) return std::nullopt;
  return (*cuts)[slot];
}

// Only numbers are compared, since exporters give one name to sizes that differ.
const Value* part_at(const NodeFacts& concat, const AxisSlice& stretch) {
  if (concat.axis(0) != stretch.axis) return nullptr;
  int64_t start = 0;
  for (size_t slot = 0; slot < concat.inputs.size(); ++slot) {
    const Shape* shape = concat.shape(slot);
    const auto length =
        shape && shape->size() > stretch.axis ? (*shape)[stretch.axis].value() : std::nullopt;
    if (!length || *length > INT32_MAX) return nullptr;
    if (stretch.start == start && stretch.length == *length && *length > 0)
      return concat.node.input(slot);
    start += *length;
  }
  return nullptr;
}

bool take_parts_directly(Rewriter& rewriter, const Node& node) {
  const Node* concat = cleanup::ordinary_producer(node.input(0), "Concat");
  if (!concat) return false;
  const NodeFacts view = rewriter.analysis().of(node), joined = rewriter.analysis().of(*concat);
  Inputs parts(node.output_count());
  std::optional<AxisSlice> stretch;
  for (size_t slot = 0; slot < parts.size(); ++slot) {
    if (!node.output_is_used(slot)) continue;
    stretch = stretch_of(view, slot);
    parts[slot] = stretch ? part_at(joined, *stretch) : nullptr;
    // Each graph output would need an Identity.
    if (!parts[slot] || (parts.size() > 1 && node.output(slot)->is_output())) return false;
  }
  if (!stretch) return false;
  const bool drops_axis = node.is("Gather") && view.shape(1)->empty();
  const Ints dropped = drops_axis ? Ints{static_cast<int64_t>(stretch->axis)} : Ints{};
  return static_cast<bool>(rewriter.rewrite(node, [&](Match&, Edit& edit) {
    for (size_t slot = 0; slot < parts.size(); ++slot)
      if (parts[slot])
        GRAFT_TRY(edit.replace(node.output(slot), build::squeeze(edit, parts[slot], dropped)));
    return Outcome::ok();
  }));
}

// The tensor whose pieces a Concat puts back in their order.
const Value* rejoined_whole(Analysis& analysis, const Node& concat) {
  const std::optional<size_t> axis = analysis.of(concat).axis(0);
  const Value* whole = nullptr;
  Dim end = 0;
  for (const Value* part : concat.inputs()) {
    const Node* cut = cleanup::ordinary_producer(part, "Slice");
    if (!cut) cut = cleanup::ordinary_producer(part, "Split");
    if (!cut || (whole && cut->input(0) != whole)) return nullptr;
    whole = cut->input(0);
    const std::optional<AxisSlice> stretch = stretch_of(analysis.of(*cut), part->output_slot());
    if (!stretch || stretch->axis != axis || equal(stretch->start, end) != Truth::yes)
      return nullptr;
    end = end + stretch->length;
  }
  return equal(end, (*analysis.shape(whole))[*axis]) == Truth::yes ? whole : nullptr;
}

// An input of the model is kept even so: a cache that is fixed to be empty is still a cache.
bool adds_nothing(Analysis& analysis, const Value* part, int64_t axis) {
  const Shape* shape = analysis.shape(part);
  const auto counted = shape ? normalize_axis(axis, shape->size()) : std::nullopt;
  return counted && (*shape)[*counted] == 0 && !part->is_input();
}

Inputs flattened_parts(Analysis& analysis, const Node& concat) {
  const int64_t axis = concat.int_or("axis", 0);
  const std::optional<size_t> counted = analysis.of(concat).axis(0);
  Inputs parts;
  for (const Value* part : concat.inputs()) {
    const Node* inner = cleanup::ordinary_producer(part, "Concat");
    if (inner && cleanup::only_reader(part) && inner->input_count() < kMostJoined &&
        (inner->int_or("axis", 0) == axis || (counted && analysis.of(*inner).axis(0) == counted))) {
      std::ranges::copy(inner->inputs(), std::back_inserter(parts));
    } else if (!adds_nothing(analysis, part, axis)) {
      parts.push_back(part);
    }
  }
  return parts;
}

void merge_concat(Rewriter& rewriter, const Node& node) {
  if (!cleanup::is_ordinary(node) || !node.output_is_used(0)) return;
  const Value* whole = rejoined_whole(rewriter.analysis(), node);
  const Inputs parts = whole ? Inputs{whole} : flattened_parts(rewriter.analysis(), node);
  if (parts.empty() || parts == node.inputs() || std::ranges::count(parts, nullptr) > 0) return;
  cleanup::replace(rewriter, node.output(),
                   [&](Edit& edit) { return build::concat(edit, parts, node.int_or("axis", 0)); });
}

void merge_cut(Rewriter& rewriter, const Node& node) {
  if (!cleanup::is_ordinary(node) || take_parts_directly(rewriter, node)) return;
  if (node.is("Slice") && node.output_is_used(0)) cleanup::merge_slices(rewriter, node);
}

}  // namespace

Surgeon merge_slices_and_concats() {
  return {.name = "MergeSlicesAndConcats",
          .summary =
              "Merges chains of Slice and of Concat, and removes a cut and a join that undo each "
              "other.",
          .run = Surgeon::visiting(
              {{{"Concat"}, merge_concat}, {{"Gather", "Slice", "Split"}, merge_cut}})};
}

}  // namespace graft::surgeons
