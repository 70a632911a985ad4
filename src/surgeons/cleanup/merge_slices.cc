#include "surgeons/cleanup/merge_slices.h"

#include <algorithm>
#include <numeric>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "surgeons/cleanup/common.h"

namespace graft::cleanup {
namespace {

// Sizes fit in 32 bits, so a bound this large is the end of any axis.
constexpr int64_t kFarEnd = INT32_MAX;

// One axis of a Slice, as it is written.
struct Bounds {
  int64_t axis, start, end, step;
};

std::optional<std::vector<Bounds>> read_bounds(const NodeFacts& slice) {
  const auto starts = slice.ints(1, "starts"), ends = slice.ints(2, "ends");
  if (!starts || !ends) return std::nullopt;
  const size_t count = starts->size();
  std::optional<Ints> axes = Ints(count);
  std::iota(axes->begin(), axes->end(), 0);
  if (slice.has_list(3, "axes")) axes = slice.ints(3, "axes");
  const std::optional<Ints> steps = slice.node.input(4) ? slice.ints(4) : Ints(count, 1);
  if (!axes || !steps || ends->size() != count || axes->size() != count || steps->size() != count)
    return std::nullopt;

  std::vector<Bounds> all;
  for (size_t i = 0; i < count; ++i) {
    const int64_t given = (*axes)[i];
    const int64_t axis = given + (given < 0 && slice.shape(0) ? std::ssize(*slice.shape(0)) : 0);
    if (axis < 0 || std::ranges::count(all, axis, &Bounds::axis) > 0) return std::nullopt;
    all.push_back({axis, (*starts)[i], (*ends)[i], (*steps)[i]});
  }
  return all;
}

// For an axis of any length.
std::optional<Bounds> compose_open(const Bounds& a, const Bounds& b) {
  const auto is_near = [](int64_t bound) { return bound > -kFarEnd && bound < kFarEnd; };
  if (a.step != 1 || b.step < 1 || a.start < 0 || b.start < 0 || !is_near(a.start) ||
      !is_near(b.start) || !is_near(a.start + b.start) || std::min(a.end, b.end) <= -kFarEnd)
    return std::nullopt;
  Bounds both = {a.axis, a.start + b.start, a.end, b.step};
  if (b.end >= kFarEnd) return both;
  if (b.end >= 0 && a.end >= 0) {
    both.end = std::min(a.end, a.start + b.end);
  } else if (b.end < 0 && (a.end < 0 || a.end >= kFarEnd)) {
    both.end = b.end + std::min<int64_t>(a.end, 0);
  } else {
    return std::nullopt;
  }
  return both;
}

// For an axis of known length.
std::optional<Bounds> compose_sized(const NodeFacts& first, const NodeFacts& second, size_t axis) {
  const auto cut_of = [&](const NodeFacts& slice) -> std::optional<AxisSlice> {
    for (const AxisSlice& cut : slice.slices().value_or(std::vector<AxisSlice>()))
      if (cut.axis == axis && cut.start.value() && cut.length.value() &&
          (*slice.shape(0))[axis].value().value_or(kFarEnd) < kFarEnd)
        return cut;
    return std::nullopt;
  };
  const std::optional<AxisSlice> a = cut_of(first), b = cut_of(second);
  if (!a || !b) return std::nullopt;
  const auto number = static_cast<int64_t>(axis);
  const int64_t length = *b->length.value();
  if (length == 0) return Bounds{number, 0, 0, 1};
  // A step that is never taken may be of any size.
  const int64_t start = *a->start.value() + *b->start.value() * a->step;
  const int64_t step = length == 1 ? 1 : a->step * b->step;
  const int64_t end = start + (length - 1) * step + (step > 0 ? 1 : -1);
  return Bounds{number, start, end < 0 ? -kFarEnd : end, step};
}

const Value* stage_slice(Edit& edit, const Value* x, const std::vector<Bounds>& all) {
  const auto list = [&](int64_t Bounds::* field) {
    Ints numbers;
    for (const Bounds& bounds : all) numbers.push_back(bounds.*field);
    return numbers;
  };
  const Ints starts = list(&Bounds::start), ends = list(&Bounds::end), axes = list(&Bounds::axis);
  if (edit.opset() < 10)
    return edit.op("Slice", {x}, {{"starts", starts}, {"ends", ends}, {"axes", axes}});
  const Ints steps = list(&Bounds::step);
  return edit.op("Slice", {x, edit.ints(starts), edit.ints(ends), edit.ints(axes),
                           steps == Ints(steps.size(), 1) ? nullptr : edit.ints(steps)});
}

}  // namespace

bool merge_slices(Rewriter& rewriter, const Node& node) {
  const Node* before = ordinary_producer(node.input(0), "Slice");
  if (!before || only_reader(node.input(0)) != &node) return false;
  const NodeFacts first = rewriter.analysis().of(*before), second = rewriter.analysis().of(node);
  std::optional<std::vector<Bounds>> all = read_bounds(first);
  const std::optional<std::vector<Bounds>> further = read_bounds(second);
  if (!all || !further) return false;
  for (const Bounds& bounds : *further) {
    const auto same = std::ranges::find(*all, bounds.axis, &Bounds::axis);
    if (same == all->end()) {
      all->push_back(bounds);
      continue;
    }
    std::optional<Bounds> both = compose_sized(first, second, static_cast<size_t>(bounds.axis));
    if (!both) both = compose_open(*same, bounds);
    if (!both) return false;
    *same = *both;
  }
  return replace(rewriter, node.output(),
                 [&](Edit& edit) { return stage_slice(edit, before->input(0), *all); });
}

}  // namespace graft::cleanup
