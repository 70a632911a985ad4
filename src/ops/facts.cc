#include "ops/facts.h"

#include <algorithm>
#include <numeric>

#include "ir/symbolic.h"

namespace graft {
namespace {

// Exporters write "to the end" as the largest int32 or int64.
constexpr int64_t kUnbounded = INT32_MAX;

// A bound of a forward slice, counted from the start but not yet clamped from above.
std::optional<Dim> from_start(const Dim& bound, const Dim& size) {
  if (bound.value() >= kUnbounded) return size.value() ? bound : size;
  if (bound.value() && *bound.value() <= -kUnbounded && !size.value()) return 0;
  if (proved_at_most(0, bound)) return bound;
  if (proved_at_most(bound, -1)) return max(size + bound, 0);
  return std::nullopt;
}

// From max(size - n, 0) to the end, there are min(size, n) elements.
std::optional<Dim> length_of_tail(const Dim& first, const Dim& size) {
  const Symbol* clamp = as_symbol(first);
  if (!clamp || clamp->kind != Symbol::Kind::max) return std::nullopt;
  for (size_t side = 0; side < 2; ++side)
    if (clamp->args[side] == 0 && proved_at_most(clamp->args[1 - side], size))
      return min(size, size - clamp->args[1 - side]);
  return std::nullopt;
}

AxisSlice slice_axis(size_t axis, const Dim& size, const Dim& begin, const Dim& end, int64_t step) {
  if (step > 0) {
    const std::optional<Dim> first = from_start(begin, size);
    const std::optional<Dim> last = from_start(end, size);
    if (!first || !last) return {axis, first.value_or(Dim::blank()), Dim::blank(), step};
    const std::optional<Dim> tail = *last == size ? length_of_tail(*first, size) : std::nullopt;
    const Dim span = tail ? *tail : max(min(*last, size) - min(*first, size), 0);
    // A start that needs clamping leaves no element, so a symbolic one can stay as it is.
    return {axis, size.value() && first->value() ? min(*first, size) : *first,
            floor_div(span + (std::min(step, kUnbounded) - 1), std::min(step, kUnbounded)), step};
  }
  // Going backwards to the largest integer takes nothing in ONNX, and all in ONNX Runtime.
  if (!size.value() || !begin.value() || !end.value() || end.value() >= kUnbounded)
    return {axis, Dim::blank(), Dim::blank(), step};
  const int64_t count = *size.value();
  if (count == 0) return {axis, 0, 0, step};
  const auto clamped = [&](int64_t bound, int64_t lowest) {
    return std::clamp(bound < 0 ? bound + count : bound, lowest, count - 1);
  };
  const int64_t first = clamped(*begin.value(), 0);
  const int64_t span = first - clamped(*end.value(), -1);
  return {axis, first, span > 0 ? (1 - span) / step + 1 : 0, step};
}

}  // namespace

std::optional<size_t> normalize_axis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (axis < -count || axis >= count) return std::nullopt;
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

const Facts& NodeFacts::input(size_t slot) const {
  static const Facts nothing;
  return slot < inputs.size() && inputs[slot] ? *inputs[slot] : nothing;
}

const Shape* NodeFacts::shape(size_t slot) const {
  const std::optional<Shape>& known = input(slot).type.shape;
  return known ? &*known : nullptr;
}

const Tensor* NodeFacts::constant(size_t slot) const {
  const std::optional<Tensor>& known = input(slot).constant;
  return known ? &*known : nullptr;
}

bool NodeFacts::has_list(size_t slot, std::string_view attribute) const {
  return node.input(slot) || node.attribute(attribute);
}

std::optional<std::vector<Dim>> NodeFacts::list(size_t slot, std::string_view attribute) const {
  if (const auto* given = node.find<Ints>(attribute)) return to_shape(*given);
  return input(slot).contents;
}

std::optional<Ints> NodeFacts::ints(size_t slot, std::string_view attribute) const {
  const auto dims = list(slot, attribute);
  return dims ? to_ints(*dims) : std::nullopt;
}

std::optional<std::vector<size_t>> NodeFacts::axes(size_t slot, size_t rank) const {
  const std::optional<Ints> given = ints(slot, "axes");
  if (!given) return std::nullopt;
  std::vector<size_t> result;
  for (const int64_t raw : *given) {
    const auto counted = normalize_axis(raw, rank);
    if (!counted) return std::nullopt;
    result.push_back(*counted);
  }
  std::ranges::sort(result);
  if (std::ranges::adjacent_find(result) != result.end()) return std::nullopt;
  return result;
}

std::optional<size_t> NodeFacts::axis(int64_t fallback) const {
  return shape(0) ? normalize_axis(node.int_or("axis", fallback), shape(0)->size()) : std::nullopt;
}

std::optional<std::vector<size_t>> NodeFacts::reduced_axes() const {
  if (!shape(0)) return std::nullopt;
  auto result = has_list(1, "axes") ? axes(1, shape(0)->size()) : std::vector<size_t>();
  if (result && result->empty() && node.int_or("noop_with_empty_axes", 0) == 0) {
    result->resize(shape(0)->size());
    std::iota(result->begin(), result->end(), 0);
  }
  return result;
}

std::optional<Ints> NodeFacts::permutation() const {
  if (!shape(0)) return std::nullopt;
  Ints reversed(shape(0)->size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const auto* given = node.find<Ints>("perm");
  if (!given) return reversed;
  if (!std::ranges::is_permutation(*given, reversed)) return std::nullopt;
  return *given;
}

std::optional<std::vector<AxisSlice>> NodeFacts::slices() const {
  const auto starts = list(1, "starts");
  const auto ends = list(2, "ends");
  std::optional<Ints> which = ints(3, "axes");
  if (!has_list(3, "axes") && (starts || ends)) {
    which.emplace(starts ? starts->size() : ends->size());
    std::iota(which->begin(), which->end(), 0);
  }
  if (!shape(0) || !which) return std::nullopt;
  const size_t count = which->size();
  const std::optional<Ints> steps = node.input(4) ? ints(4) : Ints(count, 1);
  if (!steps || steps->size() != count || (starts && starts->size() != count) ||
      (ends && ends->size() != count))
    return std::nullopt;

  std::vector<AxisSlice> result;
  for (size_t i = 0; i < count; ++i) {
    const auto cut = normalize_axis((*which)[i], shape(0)->size());
    const int64_t step = (*steps)[i];
    if (!cut || step == 0 || std::ranges::count(result, *cut, &AxisSlice::axis))
      return std::nullopt;
    result.push_back(starts && ends
                         ? slice_axis(*cut, (*shape(0))[*cut], (*starts)[i], (*ends)[i], step)
                         : AxisSlice{*cut, Dim::blank(), Dim::blank(), step});
  }
  return result;
}

std::optional<std::vector<AxisSlice>> NodeFacts::pieces() const {
  const auto cut = axis(0);
  const auto count = static_cast<int64_t>(node.output_count());
  if (!cut || count == 0) return std::nullopt;
  const Dim& whole = (*shape(0))[*cut];
  std::vector<Dim> sizes(node.output_count(), Dim::blank());
  if (has_list(1, "split")) {
    sizes = list(1, "split").value_or(sizes);
  } else {
    sizes.assign(sizes.size(), floor_div(whole + (count - 1), count));
    sizes.back() = whole - sizes.back() * (count - 1);
  }
  if (sizes.size() != node.output_count()) return std::nullopt;
  std::vector<AxisSlice> result;
  Dim start = 0;
  for (const Dim& size : sizes) {
    if (size.value() && *size.value() < 0) return std::nullopt;
    result.push_back({*cut, start, size, 1});
    start = start + size;
  }
  if (equal(start, whole) == Truth::no) return std::nullopt;
  return result;
}

}  // namespace graft
