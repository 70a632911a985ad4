// Operators that work on a constant one lane at a time. A lane is the elements whose indices
// differ only along some chosen axes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/evaluate.h"
#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

using Axes = std::vector<size_t>;
template <class Number>
using Lane = std::vector<Number>;

class Lanes {
 public:
  Lanes(const Ints& shape, const Axes& axes) {
    Ints across = shape;
    Ints along(shape.size(), 1);
    for (const size_t axis : axes) std::swap(across[axis], along[axis]);
    starts_ = strided_offsets(across, strides_of(shape));
    steps_ = strided_offsets(along, strides_of(shape));
  }

  size_t count() const { return starts_.size(); }
  size_t length() const { return steps_.size(); }
  size_t offset(size_t lane, size_t place) const { return starts_[lane] + steps_[place]; }

  template <class Number>
  Lane<Number> read(const std::vector<Number>& data, size_t lane) const {
    Lane<Number> elements(length());
    for (size_t i = 0; i < length(); ++i) elements[i] = data[offset(lane, i)];
    return elements;
  }

 private:
  Offsets starts_;
  Offsets steps_;
};

// The first input, with `change` applied to each lane.
template <class Number>
std::vector<Number> changed_lanes(const Call& call, const Axes& axes,
                                  const std::function<void(Lane<Number>&)>& change) {
  std::vector<Number> data = call.numbers<Number>(0);
  const Lanes lanes(call.input(0).shape(), axes);
  for (size_t lane = 0; lane < lanes.count() && !data.empty(); ++lane) {
    Lane<Number> elements = lanes.read(data, lane);
    change(elements);
    for (size_t i = 0; i < elements.size(); ++i) data[lanes.offset(lane, i)] = elements[i];
  }
  return data;
}

Axes axes_from(const Call& call, size_t first) {
  Axes axes(call.input(0).shape().size() - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// Runtimes disagree on where a NaN stands in an order, and on where one spreads to.
template <class Number>
void require_no_nan(const std::vector<Number>& elements) {
  for (const Number element : elements) require(!std::isnan(element));
}

template <class Number>
Number sum_of(const Lane<Number>& lane) {
  Number sum = 0;
  for (const Number element : lane) sum = plus(sum, element);
  return sum;
}

template <class Number>
Number product_of(const Lane<Number>& lane) {
  Number product = 1;
  for (const Number element : lane) product = times(product, element);
  return product;
}

template <class Number>
Number mean_of(const Lane<Number>& lane) {
  require(!lane.empty());
  return sum_of(lane) / static_cast<Number>(lane.size());
}

template <class Number>
Number magnitude_of(const Lane<Number>& lane) {
  Number sum = 0;
  for (const Number element : lane) sum = plus(sum, times(element, Number(element < 0 ? -1 : 1)));
  return sum;
}

template <class Number>
Number squares_of(const Lane<Number>& lane) {
  Number sum = 0;
  for (const Number element : lane) sum = plus(sum, times(element, element));
  return sum;
}

template <class Number, bool kLargest>
Number extreme_of(const Lane<Number>& lane) {
  if constexpr (std::is_floating_point_v<Number>)
    if (lane.empty()) return kLargest ? -HUGE_VAL : HUGE_VAL;
  require(!lane.empty());
  require_no_nan(lane);
  return kLargest ? std::ranges::max(lane) : std::ranges::min(lane);
}

double length_of(const Lane<double>& lane) { return std::sqrt(squares_of(lane)); }

double log_sum_exp_of(const Lane<double>& lane) {
  if (lane.empty()) return -HUGE_VAL;
  const double largest = extreme_of<double, true>(lane);
  require(std::isfinite(largest));
  // The largest term is 1, and is kept apart so that small ones are not lost beside it.
  double others = static_cast<double>(std::count(lane.begin(), lane.end(), largest) - 1);
  for (const double element : lane) others += element < largest ? std::exp(element - largest) : 0;
  return largest + std::log1p(others);
}

template <class Number>
Tensor reduced_by(const Call& call, Number (*reduce)(const Lane<Number>&)) {
  const std::vector<Number> data = call.numbers<Number>(0);
  call.require_flat_parameters();
  const Axes axes = required(call.view.reduced_axes());
  const Lanes lanes(call.input(0).shape(), axes);
  std::vector<Number> results;
  for (size_t lane = 0; lane < lanes.count(); ++lane)
    results.push_back(reduce(lanes.read(data, lane)));
  // Told to reduce no axis, some runtimes copy the input, and some still square it or take its log.
  if (axes.empty() && call.node.int_or("noop_with_empty_axes", 0) != 0) require(results == data);
  return call.result(results);
}

Tensor reduced(const Call& call, double (*reals)(const Lane<double>&),
               int64_t (*integers)(const Lane<int64_t>&) = nullptr) {
  return integers && !is_float(call.type.dtype) ? reduced_by(call, integers)
                                                : reduced_by(call, reals);
}

// Numbers in the order of the first input's elements, so that one sort serves every type.
Ints ranks_of(const Call& call) {
  if (!is_float(call.view.dtype(0))) return call.numbers<int64_t>(0);
  const std::vector<double> data = call.numbers<double>(0);
  require_no_nan(data);
  std::vector<double> sorted = data;
  std::sort(sorted.begin(), sorted.end());
  Ints ranks;
  for (const double element : data)
    ranks.push_back(std::lower_bound(sorted.begin(), sorted.end(), element) - sorted.begin());
  return ranks;
}

template <class Number>
Tensor cumulated(const Call& call) {
  const size_t axis = required(normalize_axis(call.integer(1), call.input(0).shape().size()));
  const bool multiplies = call.node.is("CumProd");
  const bool exclusive = call.node.int_or("exclusive", 0) != 0;
  const bool reverse = call.node.int_or("reverse", 0) != 0;
  return call.result(changed_lanes<Number>(call, {axis}, [&](Lane<Number>& lane) {
    Number before = multiplies ? 1 : 0;
    for (size_t i = 0; i < lane.size(); ++i) {
      Number& element = lane[reverse ? lane.size() - 1 - i : i];
      const Number after = multiplies ? times(before, element) : plus(before, element);
      element = exclusive ? before : after;
      before = after;
    }
  }));
}

// Before opset 13, these take all the axes from `axis` on as one.
Axes softmax_axes(const Call& call) {
  if (call.view.opset() < 13) return axes_from(call, required(call.view.axis(1)));
  return {required(call.view.axis(-1))};
}

std::vector<double> spread_input(const Call& call, size_t slot) {
  const std::vector<double> data = call.numbers<double>(slot);
  std::vector<double> spread;
  for (const size_t offset :
       required(broadcast_offsets(call.input(slot).shape(), call.input(0).shape())))
    spread.push_back(data[offset]);
  return spread;
}

}  // namespace

Tensor reduce_sum(const Call& call) { return reduced(call, sum_of, sum_of); }
Tensor reduce_mean(const Call& call) { return reduced(call, mean_of, mean_of); }
Tensor reduce_prod(const Call& call) { return reduced(call, product_of, product_of); }
Tensor reduce_l1(const Call& call) { return reduced(call, magnitude_of, magnitude_of); }
Tensor reduce_l2(const Call& call) { return reduced(call, length_of); }
Tensor reduce_sum_square(const Call& call) { return reduced(call, squares_of, squares_of); }
Tensor reduce_log_sum_exp(const Call& call) { return reduced(call, log_sum_exp_of); }

Tensor reduce_log_sum(const Call& call) {
  return reduced(call, [](const Lane<double>& lane) { return std::log(sum_of(lane)); });
}

Tensor reduce_min(const Call& call) {
  return reduced(call, extreme_of<double, false>, extreme_of<int64_t, false>);
}

Tensor reduce_max(const Call& call) {
  return reduced(call, extreme_of<double, true>, extreme_of<int64_t, true>);
}

Tensor arg_extreme(const Call& call) {
  const Ints ranks = ranks_of(call);
  const Lanes lanes(call.input(0).shape(), {required(call.view.axis(0))});
  const bool last = call.node.int_or("select_last_index", 0) != 0;
  const auto extreme =
      call.node.is("ArgMax") ? extreme_of<int64_t, true> : extreme_of<int64_t, false>;
  require(lanes.length() > 0);
  Ints places;
  for (size_t lane = 0; lane < lanes.count(); ++lane) {
    const Ints elements = lanes.read(ranks, lane);
    const int64_t best = extreme(elements);
    places.push_back(last
                         ? elements.rend() - std::find(elements.rbegin(), elements.rend(), best) - 1
                         : std::find(elements.begin(), elements.end(), best) - elements.begin());
  }
  return call.result(places);
}

Tensor top_k(const Call& call) {
  const Tensor& data = call.input(0);
  const size_t axis = required(call.view.axis(-1));
  Ints shape = data.shape();
  shape[axis] = call.node.input(1) ? call.integer(1) : call.node.int_or("k", 0);
  // Unless it is asked to sort, a runtime may give them in any order.
  require(shape == call.shape() && shape[axis] <= data.shape()[axis] &&
          (call.node.int_or("sorted", 1) != 0 || shape[axis] <= 1));
  const bool largest = call.node.int_or("largest", 1) != 0;
  const Ints ranks = ranks_of(call);
  const Lanes from(data.shape(), {axis});
  const Lanes to(shape, {axis});
  Ints places(to.count() * to.length());
  Offsets sources(places.size());
  for (size_t lane = 0; lane < from.count(); ++lane) {
    // Of equal elements the earlier comes first. The complement reverses an order without overflow.
    std::vector<std::pair<int64_t, size_t>> order;
    for (const int64_t rank : from.read(ranks, lane))
      order.emplace_back(largest ? ~rank : rank, order.size());
    std::sort(order.begin(), order.end());
    for (size_t i = 0; i < to.length(); ++i) {
      places[to.offset(lane, i)] = static_cast<int64_t>(order[i].second);
      sources[to.offset(lane, i)] = from.offset(lane, order[i].second);
    }
  }
  return call.slot == 0 ? pick(data, sources, shape) : call.result(places);
}

Tensor cumulate(const Call& call) {
  return is_float(call.type.dtype) ? cumulated<double>(call) : cumulated<int64_t>(call);
}

Tensor softmax(const Call& call) {
  const bool logarithmic = call.node.is("LogSoftmax");
  return call.result(changed_lanes<double>(call, softmax_axes(call), [&](Lane<double>& lane) {
    // Beside a large element, the logarithm of the sum would be lost in rounding.
    const double largest = extreme_of<double, true>(lane);
    for (double& element : lane) element -= largest;
    const double total = log_sum_exp_of(lane);
    for (double& element : lane)
      element = logarithmic ? element - total : std::exp(element - total);
  }));
}

Tensor hardmax(const Call& call) {
  return call.result(changed_lanes<double>(call, softmax_axes(call), [](Lane<double>& lane) {
    const auto first = std::find(lane.begin(), lane.end(), extreme_of<double, true>(lane));
    std::fill(lane.begin(), lane.end(), 0);
    *first = 1;
  }));
}

Tensor lp_normalization(const Call& call) {
  const int64_t order = call.node.int_or("p", 2);
  require(order == 1 || order == 2);
  return call.result(
      changed_lanes<double>(call, {required(call.view.axis(-1))}, [&](Lane<double>& lane) {
        const double norm = order == 1 ? magnitude_of(lane) : length_of(lane);
        require(std::isfinite(norm));
        for (double& element : lane) element = norm == 0 ? 0 : element / norm;
      }));
}

// Also RMSNormalization, which takes no mean off.
Tensor layer_normalization(const Call& call) {
  require(call.input(0).size() > 0);
  const bool centers = call.node.is("LayerNormalization");
  const double epsilon = call.node.float_or("epsilon", 1e-5F);
  const Axes axes = axes_from(call, required(call.view.axis(-1)));
  std::vector<double> statistics;
  std::vector<double> data = changed_lanes<double>(call, axes, [&](Lane<double>& lane) {
    const double mean = centers ? mean_of(lane) : 0;
    for (double& element : lane) element -= mean;
    const double deviation =
        std::sqrt(squares_of(lane) / static_cast<double>(lane.size()) + epsilon);
    for (double& element : lane) element /= deviation;
    statistics.push_back(call.slot == 1 ? mean : 1 / deviation);
  });
  if (call.slot > 0) {
    require(call.node.int_or("stash_type", 1) == 1);
    Ints shape = call.input(0).shape();
    for (const size_t axis : axes) shape[axis] = 1;
    return Tensor::from_reals(DType::float32, shape, statistics);
  }
  const std::vector<double> scale = spread_input(call, 1);
  const std::vector<double> bias =
      call.node.input(2) ? spread_input(call, 2) : std::vector<double>(data.size());
  for (size_t i = 0; i < data.size(); ++i) data[i] = data[i] * scale[i] + bias[i];
  require_no_nan(data);
  return call.result(data);
}

}  // namespace graft::evaluators
