// x[-n:] has n elements, unless x has fewer or n is 0, which takes them all. Those exceptions leave
// every size behind it unknown. They cannot matter where the result meets an axis of size n.
#include <algorithm>
#include <ranges>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

// Max takes integers since then.
constexpr int64_t kIntegerMaxOpset = 12;
constexpr size_t kMostStepsToUse = 4;

struct Tail {
  const Node* slice;
  /// Its place among the slice's cuts, and their number.
  size_t cut;
  size_t cuts;
  size_t axis;
  Dim count;
  /// The casts, new axes and other slices between the slice and its use, last first.
  std::vector<const Node*> steps;
};

void add_tails(Analysis& analysis, const Node& slice, const std::vector<const Node*>& steps,
               std::vector<Tail>& tails) {
  const NodeFacts view = analysis.of(slice);
  const auto cuts = view.slices();
  const auto starts = view.list(1), ends = view.list(2);
  if (slice.graph().opsets().version() < kIntegerMaxOpset || !cuts || !starts || !ends) return;
  for (size_t cut = 0; cut < cuts->size(); ++cut) {
    const Dim& start = (*starts)[cut];
    if ((*cuts)[cut].step == 1 && (*ends)[cut].value() >= INT32_MAX && !start.value() &&
        proved_at_most(start, 0) && !proved_at_most(start, -1))
      tails.push_back({&slice, cut, cuts->size(), (*cuts)[cut].axis, start * -1, steps});
  }
}

std::vector<Tail> tails_before(Analysis& analysis, const Value* value) {
  std::vector<Tail> tails;
  for (std::vector<const Node*> steps; value && steps.size() <= kMostStepsToUse;) {
    const Node* node = value->producer();
    if (!node || !(node->is("Cast") || node->is("Unsqueeze") || node->is("Slice"))) break;
    if (node->is("Slice")) add_tails(analysis, *node, steps, tails);
    value = steps.emplace_back(node)->input(0);
  }
  // The first slice goes first, as the Gather that it may become would hide those before it.
  std::ranges::reverse(tails);
  return tails;
}

// Whether `user` broadcasts the tail's axis against one of the tail's size.
bool meets_its_size(Analysis& analysis, const Tail& tail, const Node& user) {
  size_t axis = tail.axis;
  size_t rank = analysis.shape(tail.slice->input(0))->size();
  for (const Node* step : std::views::reverse(tail.steps)) {
    if (step->is("Cast")) continue;
    if (step->is("Slice")) {
      const auto cuts = analysis.of(*step).slices();
      if (!cuts || std::ranges::count(*cuts, axis, &AxisSlice::axis) > 0) return false;
      continue;
    }
    const Shape* wider = analysis.shape(step->output());
    const auto added = wider ? analysis.of(*step).axes(1, wider->size()) : std::nullopt;
    if (!added) return false;
    for (const size_t before : *added) axis += before <= axis ? 1 : 0;
    rank = wider->size();
  }
  return std::ranges::any_of(user.inputs(), [&](const Value* operand) {
    const Shape* shape = analysis.shape(operand);
    return shape && shape->size() + axis >= rank &&
           (*shape)[shape->size() + axis - rank] == tail.count;
  });
}

const Value* take_exactly(Edit& edit, const Tail& tail) {
  const Value* x = tail.slice->input(0);
  const Value* back = build::cast(edit, tail.slice->input(1), DType::int64);
  const auto cut = static_cast<int64_t>(tail.cut);
  if (tail.cuts > 1) back = build::slice(edit, back, 0, cut, cut + 1);
  const auto axis = static_cast<int64_t>(tail.axis);
  if (proved_at_most(tail.count, (*edit.analysis().shape(x))[tail.axis]))
    return edit.op("Slice", {x, edit.op("Add", {build::size_of(edit, x, axis), back}),
                             edit.ints({INT64_MAX}), edit.ints({axis})});
  edit.note_limit("empty-tail", text("axis {} of {} must not be empty, or the model stops with an "
                                     "error",
                                     axis, x));
  const Value* places =
      edit.op("Range", {build::squeeze(edit, back, {0}), edit.scalar(DType::int64, 0),
                        edit.scalar(DType::int64, 1)});
  // An axis of one element was broadcast.
  const Value* first = edit.op("Neg", {build::size_of(edit, x, axis)});
  return edit.op("Gather", {x, edit.op("Max", {places, first})}, {{"axis", axis}});
}

Outcome use_sized_tail(Edit& edit, const Node& user, size_t slot, const Tail& tail) {
  const auto reading = [&](const Node& node, size_t at, const Value* value) {
    Inputs inputs = node.inputs();
    inputs[at] = value;
    return edit.op(node.op(), inputs, node.attributes);
  };
  const Value* value = take_exactly(edit, tail);
  if (tail.cuts > 1) {
    // The slice stays for its other axes, and takes this one from its start.
    Inputs inputs = tail.slice->inputs();
    Ints kept(tail.cuts, 1);
    kept[tail.cut] = 0;
    const DType dtype = edit.analysis().dtype(inputs[1]);
    inputs[0] = value;
    inputs[1] = edit.op(
        "Mul", {inputs[1], edit.constant(Tensor::from_ints(dtype, {std::ssize(kept)}, kept))});
    value = edit.op("Slice", inputs);
  }
  for (const Node* step : std::views::reverse(tail.steps)) value = reading(*step, 0, value);
  return edit.replace(user.output(), reading(user, slot, value));
}

void size_tails(Rewriter& rewriter, const Node& user) {
  Analysis& analysis = rewriter.analysis();
  for (size_t slot = 0; slot < user.input_count() && user.output_is_used(0); ++slot) {
    for (const Tail& tail : tails_before(analysis, user.input(slot))) {
      if (!meets_its_size(analysis, tail, user) || !rewriter.rewrite(user, [&](Match&, Edit& edit) {
            return use_sized_tail(edit, user, slot, tail);
          }))
        continue;
      // More can now be known of the sizes behind it than was found.
      analysis.forget();
      return;
    }
  }
}

}  // namespace

Surgeon size_tail_slices() {
  return {
      .name = "SizeTailSlices",
      .summary =
          "Gives a slice of the last n elements the size n, where it is broadcast against that "
          "size, so that the shapes behind it are known.",
      .run = Surgeon::visiting({{{"Add", "And", "Div", "Mul", "Or", "Sub", "Where"}, size_tails}})};
}

}  // namespace graft::surgeons
