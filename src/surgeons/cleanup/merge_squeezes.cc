// A Squeeze or an Unsqueeze can often be left to the node before it.
#include <algorithm>
#include <numeric>

#include "analysis/analysis.h"
#include "ops/operators.h"
#include "rewrite/build.h"
#include "surgeons/cleanup/common.h"
#include "surgeons/cleanup/reshape_target.h"

namespace graft::surgeons {
namespace {

// Axes that are counted from the front mean the same in any rank that has them.
constexpr size_t kAmpleRank = 64;
constexpr int64_t kNewAxis = -1;

bool changes_unit_axes(const Node& node) { return node.is("Squeeze") || node.is("Unsqueeze"); }

// `origins` has, for each axis, the one of the chain's input that it is.
bool follow_axes(const NodeFacts& step, bool knows_rank, Ints& origins) {
  const std::optional<Ints> given = step.ints(1, "axes");
  if (!given || given->empty() || (!knows_rank && std::ranges::min(*given) < 0)) return false;
  const bool adds = step.node.is("Unsqueeze");
  const auto axes = step.axes(1, origins.size() + (adds ? given->size() : 0));
  for (size_t i = 0; axes && i < axes->size(); ++i) {
    if (adds) {
      origins.insert(origins.begin() + static_cast<ptrdiff_t>((*axes)[i]), kNewAxis);
    } else {
      origins.erase(origins.begin() + static_cast<ptrdiff_t>((*axes)[i] - i));
    }
  }
  return axes.has_value();
}

bool merge_axis_lists(Rewriter& rewriter, const Node& first, const Node& second) {
  Analysis& analysis = rewriter.analysis();
  const Value* x = first.input(0);
  const Shape* shape = analysis.shape(x);
  const size_t rank = shape ? shape->size() : kAmpleRank;
  Ints origins(rank);
  std::iota(origins.begin(), origins.end(), 0);
  if (!follow_axes(analysis.of(first), shape, origins) ||
      !follow_axes(analysis.of(second), shape, origins))
    return false;

  // Between two axes that stay, one that was removed can stand in for one that is new.
  Ints removed, added;
  int64_t next = 0;
  for (size_t axis = 0; axis <= origins.size(); ++axis) {
    const auto stays = std::find_if(origins.begin() + static_cast<ptrdiff_t>(axis), origins.end(),
                                    [](int64_t origin) { return origin != kNewAxis; });
    const int64_t kept = stays == origins.end() ? static_cast<int64_t>(rank) : *stays;
    if (axis == origins.size() || origins[axis] != kNewAxis) {
      while (next < kept) removed.push_back(next++);
    } else if (next == kept) {
      added.push_back(static_cast<int64_t>(axis));
      continue;
    }
    ++next;
  }
  return (removed.empty() || added.empty()) &&
         cleanup::replace(rewriter, second.output(), [&](Edit& edit) {
           return build::unsqueeze(edit, build::squeeze(edit, x, removed), added);
         });
}

bool merge_into_reshape(Rewriter& rewriter, const Node& first, const Node& second) {
  Analysis& analysis = rewriter.analysis();
  const Shape* result = analysis.shape(second.output());
  const auto target =
      result ? cleanup::reshape_target(analysis.shape(first.input(0)), *result) : std::nullopt;
  return target && cleanup::replace(rewriter, second.output(), [&](Edit& edit) {
           return build::reshape(edit, first.input(0), *target);
         });
}

// Whether the axes of a Squeeze or Unsqueeze are `others`, which count in the rank of `data`.
bool has_same_axes(const NodeFacts& step, std::optional<Ints> others, const Shape* data) {
  std::optional<Ints> own = step.ints(1, "axes");
  if (!own || !others || own->empty()) return false;
  for (Ints* axes : {&*own, &*others})
    for (int64_t& axis : *axes) axis += data && axis < 0 ? std::ssize(*data) : 0;
  return std::ranges::is_permutation(*own, *others);
}

bool merge_into_reduction(Rewriter& rewriter, const Node& first, const Node& second) {
  const NodeFacts view = rewriter.analysis().of(first);
  const bool picks = first.is("ArgMax") || first.is("ArgMin");
  if (!picks && !has_trait(first.op(), Trait::reduction)) return false;
  std::optional<Ints> reduced = picks ? Ints{first.int_or("axis", 0)} : view.ints(1, "axes");
  if (const auto axes = picks ? std::nullopt : view.reduced_axes())
    reduced.emplace(axes->begin(), axes->end());
  const bool keeps = first.int_or("keepdims", 1) != 0;
  return keeps == second.is("Squeeze") &&
         has_same_axes(rewriter.analysis().of(second), reduced, view.shape(0)) &&
         cleanup::replace(rewriter, second.output(), [&](Edit& edit) {
           return edit.copy_of(first, first.inputs(), {{"keepdims", int64_t{!keeps}}}).output();
         });
}

bool merge_into_gather(Rewriter& rewriter, const Node& first, const Node& second) {
  const NodeFacts view = rewriter.analysis().of(first);
  const Tensor* index = first.is("Gather") ? view.constant(1) : nullptr;
  const bool keeps = second.is("Unsqueeze");
  return index && index->shape() == (keeps ? Ints{} : Ints{1}) &&
         has_same_axes(rewriter.analysis().of(second), Ints{first.int_or("axis", 0)},
                       view.shape(0)) &&
         cleanup::replace(rewriter, second.output(), [&](Edit& edit) {
           const Value* other = edit.constant(index->reshaped(keeps ? Ints{1} : Ints{}));
           return edit.copy_of(first, {first.input(0), other}).output();
         });
}

bool merge_with_producer(Rewriter& rewriter, const Node& node) {
  if (!cleanup::is_ordinary(node) || !node.output_is_used(0)) return false;
  const Node* first = node.input(0)->producer();
  if (!first || !cleanup::is_ordinary(*first)) return false;
  if (changes_unit_axes(*first) && changes_unit_axes(node) &&
      merge_axis_lists(rewriter, *first, node))
    return true;
  if (cleanup::only_reader(node.input(0)) != &node) return false;
  if (only_reshapes(*first)) return merge_into_reshape(rewriter, *first, node);
  return changes_unit_axes(node) && (merge_into_reduction(rewriter, *first, node) ||
                                     merge_into_gather(rewriter, *first, node));
}

}  // namespace

Surgeon merge_squeezes() {
  return {.name = "MergeSqueezes",
          .summary =
              "Merges a Squeeze, Unsqueeze or Flatten with the reshaping, reduction or Gather "
              "before it.",
          .run = Surgeon::visiting({{{"Flatten", "Squeeze", "Unsqueeze"}, merge_with_producer}})};
}

}  // namespace graft::surgeons
