// Resize and Upsample on a constant, one axis after another.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

struct ResizedAxis {
  int64_t from;
  int64_t to;
  double scale = 1;
};

// The elements along an axis that make one element of the result, and their weights.
using Taps = std::vector<std::pair<int64_t, double>>;

// Before opset 11 there were no sizes, and one way to place and to round coordinates.
bool is_early_resize(const Call& call) { return call.view.opset() < 11; }

std::vector<ResizedAxis> resized_axes(const Call& call) {
  const Ints& from = call.input(0).shape();
  const Ints to = call.shape();
  require(from.size() == to.size() && call.input(0).size() > 0 && std::ranges::count(to, 0) == 0);
  std::vector<ResizedAxis> axes;
  for (size_t axis = 0; axis < from.size(); ++axis) axes.push_back({from[axis], to[axis]});

  Ints listed(from.size());
  std::iota(listed.begin(), listed.end(), 0);
  if (const auto* given = call.node.find<Ints>("axes")) listed = *given;
  const auto numbers_in = [&](size_t slot) {
    return call.node.input(slot) ? call.numbers<double>(slot) : std::vector<double>();
  };
  std::vector<double> scales = numbers_in(is_early_resize(call) ? 1 : 2);
  if (const auto* given = call.node.find<std::vector<float>>("scales"))
    scales.assign(given->begin(), given->end());
  const std::vector<double> sizes = numbers_in(3);
  require((scales.empty() || sizes.empty()) && scales.size() + sizes.size() == listed.size());
  require(call.node.string_or("keep_aspect_ratio_policy", "stretch") == "stretch");

  for (size_t i = 0; i < listed.size(); ++i) {
    ResizedAxis& axis = axes[required(normalize_axis(listed[i], axes.size()))];
    const auto before = static_cast<double>(axis.from);
    const auto after = static_cast<double>(axis.to);
    axis.scale = scales.empty() ? after / before : scales[i];
    if (scales.empty()) continue;
    // The size must not depend on precision. ONNX Runtime copies an axis that keeps its size.
    require(after == std::floor(before * axis.scale) &&
            after == std::floor(static_cast<float>(before * axis.scale)));
    require((axis.from != axis.to || axis.scale == 1) &&
            (axis.scale >= 1 || !is_early_resize(call)));
  }
  return axes;
}

// Where an element of the result lies in the input.
template <class Real>
Real coordinate_of(const Call& call, const ResizedAxis& axis, int64_t index) {
  const std::string_view mode = call.node.string_or(
      "coordinate_transformation_mode", is_early_resize(call) ? "asymmetric" : "half_pixel");
  const auto place = static_cast<Real>(index);
  const auto from = static_cast<Real>(axis.from);
  const auto to = static_cast<Real>(axis.to);
  const auto scale = static_cast<Real>(axis.scale);
  const Real half = 0.5;
  if (mode == "asymmetric") return place / scale;
  if (mode == "align_corners") {
    // Runtimes differ on whether a fractional size is rounded first.
    require(std::abs(from * scale - to) <= to * 1e-6);
    return axis.to == 1 ? 0 : place * (from - 1) / (to - 1);
  }
  const Real centered = (place + half) / scale - half;
  if (mode == "half_pixel_symmetric") return centered + from * half * (1 - to / (from * scale));
  if (mode == "pytorch_half_pixel" && axis.to == 1) {
    // ONNX's reference takes -0.5 here, which only a cubic filter can tell from 0.
    require(call.node.string_or("mode", "") != "cubic");
    return 0;
  }
  require(mode == "half_pixel" || mode == "pytorch_half_pixel");
  return centered;
}

int64_t nearest_to(const Call& call, const ResizedAxis& axis, double coordinate) {
  const std::string_view mode =
      call.node.string_or("nearest_mode", is_early_resize(call) ? "floor" : "round_prefer_floor");
  std::optional<double> place;
  if (mode == "floor") place = std::floor(coordinate);
  if (mode == "ceil") place = std::ceil(coordinate);
  if (mode == "round_prefer_floor") place = std::ceil(coordinate - 0.5);
  if (mode == "round_prefer_ceil") place = std::floor(coordinate + 0.5);
  return std::clamp<int64_t>(static_cast<int64_t>(required(place)), 0, axis.from - 1);
}

Tensor resized_to_nearest(const Call& call, const std::vector<ResizedAxis>& axes) {
  require(call.node.int_or("antialias", 0) == 0 && call.node.int_or("exclude_outside", 0) == 0);
  // Runtimes work out these coordinates in a mixture of precisions.
  const bool is_rough =
      call.node.string_or("coordinate_transformation_mode", "") == "half_pixel_symmetric";
  std::vector<Ints> sources;
  for (const ResizedAxis& axis : axes) {
    const double margin =
        is_rough && axis.from != axis.to ? static_cast<double>(axis.from) * 1e-6 : 0;
    Ints& places = sources.emplace_back();
    for (int64_t i = 0; i < axis.to; ++i) {
      // Close to a tie, the choice would depend on a runtime's precision.
      const auto exact = coordinate_of<double>(call, axis, i);
      places.push_back(nearest_to(call, axis, coordinate_of<float>(call, axis, i)));
      require(places.back() == nearest_to(call, axis, exact - margin) &&
              places.back() == nearest_to(call, axis, exact + margin));
    }
  }
  const auto locate = [&](const Ints& at, Ints& from) {
    for (size_t axis = 0; axis < at.size(); ++axis)
      from[axis] = sources[axis][static_cast<size_t>(at[axis])];
    return true;
  };
  return pick(call.input(0), located_offsets(call.shape(), call.input(0).shape(), locate),
              call.shape());
}

double cubic_weight(double distance, double a) {
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

Taps taps_of(const Call& call, const ResizedAxis& axis, int64_t index) {
  const bool cubic = call.node.string_or("mode", "") == "cubic";
  const double a = call.node.float_or("cubic_coeff_a", -0.75F);
  const bool excludes_outside = call.node.int_or("exclude_outside", 0) != 0;
  // Against aliasing, the filter is as much wider as the result is smaller.
  const double stretch = call.node.int_or("antialias", 0) != 0 ? std::max(1 / axis.scale, 1.0) : 1;
  const double reach = (cubic ? 2 : 1) * stretch;
  const auto center = coordinate_of<double>(call, axis, index);
  Taps taps;
  double total = 0;
  for (auto place = static_cast<int64_t>(std::ceil(center - reach));
       static_cast<double>(place) <= center + reach; ++place) {
    const int64_t inside = std::clamp<int64_t>(place, 0, axis.from - 1);
    if (excludes_outside && inside != place) continue;
    const double distance = std::abs(static_cast<double>(place) - center) / stretch;
    taps.emplace_back(inside, cubic ? cubic_weight(distance, a) : 1 - distance);
    total += taps.back().second;
  }
  require(total > 0);
  for (auto& tap : taps) tap.second /= total;
  return taps;
}

// `inner` is the number of elements that one step along the axis passes.
std::vector<double> interpolated(const Call& call, const std::vector<double>& data,
                                 const ResizedAxis& axis, int64_t inner) {
  const int64_t outer = std::ssize(data) / (axis.from * inner);
  std::vector<double> result(static_cast<size_t>(outer * axis.to * inner));
  for (int64_t index = 0; index < axis.to; ++index)
    for (const auto& [place, weight] : taps_of(call, axis, index))
      for (int64_t slab = 0; slab < outer; ++slab)
        for (int64_t i = 0; i < inner; ++i)
          result[static_cast<size_t>((slab * axis.to + index) * inner + i)] +=
              weight * data[static_cast<size_t>((slab * axis.from + place) * inner + i)];
  return result;
}

}  // namespace

Tensor resize(const Call& call) {
  // Its region of interest applies even to an axis that keeps its size.
  require(call.node.string_or("coordinate_transformation_mode", "") != "tf_crop_and_resize");
  call.require_flat_parameters();
  const std::vector<ResizedAxis> axes = resized_axes(call);
  const std::string_view mode = call.node.string_or("mode", "nearest");
  if (mode == "nearest") return resized_to_nearest(call, axes);
  // ONNX says neither how integers are rounded, nor how far an infinity spreads.
  require((mode == "linear" || (mode == "cubic" && !is_early_resize(call))) &&
          is_float(call.type.dtype));
  std::vector<double> data = call.numbers<double>(0);
  for (const double element : data) require(std::isfinite(element));

  // Shrinking comes first, so that no step is larger than both the input and the result.
  Ints shape = call.input(0).shape();
  for (const bool grows : {false, true}) {
    for (size_t i = 0; i < axes.size(); ++i) {
      if (axes[i].from == axes[i].to || (axes[i].to > axes[i].from) != grows) continue;
      data = interpolated(call, data, axes[i], strides_of(shape)[i]);
      shape[i] = axes[i].to;
    }
  }
  return call.result(data);
}

}  // namespace graft::evaluators
