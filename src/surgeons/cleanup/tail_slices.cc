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
  size_t axis;
  Dim count;
  /// The casts and new axes between the slice and its use, last first.
  std::vector<const Node*> steps;
};

std::optional<Tail> read_tail(Analysis& analysis, const Value* value) {
  std::vector<const Node*> steps;
  while (steps.size() < kMostStepsToUse &&
         (produced_by(value, "Cast") || produced_by(value, "Unsqueeze")))
    value = steps.emplace_back(value->producer())->input(0);
  const Node* slice = produced_by(value, "Slice");
  if (!slice || slice->graph().opsets().version() < kIntegerMaxOpset) return std::nullopt;
  const NodeFacts view = analysis.of(*slice);
  const auto cuts = view.slices();
  const auto starts = view.list(1), ends = view.list(2);
  if (!cuts || cuts->size() != 1 || cuts->front().step != 1 || !starts || !ends ||
      !(ends->front().value() >= INT32_MAX) || starts->front().value() ||
      !proved_at_most(starts->front(), 0) || proved_at_most(starts->front(), -1))
    return std::nullopt;
  return Tail{slice, cuts->front().axis, starts->front() * -1, std::move(steps)};
}

// Whether `user` broadcasts the tail's axis against one of the tail's size.
bool meets_its_size(Analysis& analysis, const Tail& tail, const Node& user) {
  size_t axis = tail.axis;
  size_t rank = analysis.shape(tail.slice->input(0))->size();
  for (const Node* step : std::views::reverse(tail.steps)) {
    if (step->is("Cast")) continue;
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
  for (const Node* step : std::views::reverse(tail.steps)) value = reading(*step, 0, value);
  return edit.replace(user.output(), reading(user, slot, value));
}

void size_tails(Rewriter& rewriter, const Node& user) {
  Analysis& analysis = rewriter.analysis();
  for (size_t slot = 0; slot < user.input_count() && user.output_is_used(0); ++slot) {
    const std::optional<Tail> tail = read_tail(analysis, user.input(slot));
    if (!tail || !meets_its_size(analysis, *tail, user) ||
        !rewriter.rewrite(
            user, [&](Match&, Edit& edit) { return use_sized_tail(edit, user, slot, *tail); }))
      continue;
    // More can now be known of the sizes behind it than was found.
    analysis.forget();
    return;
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
