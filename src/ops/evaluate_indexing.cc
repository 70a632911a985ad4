// Operators that read or write a constant at places that another constant gives.
#include <algorithm>
#include <cmath>

#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

// A negative index counts from the end.
int64_t place_of(int64_t index, int64_t size) {
  require(index >= -size && index < size);
  return index < 0 ? index + size : index;
}

// The offset in a tensor of `shape` of the index that starts at `at[first]`.
size_t offset_at(const Ints& at, size_t first, std::span<const int64_t> shape) {
  int64_t offset = 0;
  for (const int64_t size : shape) offset = offset * size + at[first++];
  return static_cast<size_t>(offset);
}

// `data` with its `axis` replaced by the axes of the indices.
Tensor taken(const Call& call, const Tensor& data, size_t axis, Ints indices,
             const Ints& index_shape) {
  for (int64_t& index : indices) index = place_of(index, data.shape()[axis]);
  Ints shape = data.shape();
  shape.insert(shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis)), index_shape.begin(),
               index_shape.end());
  call.require_small(shape);
  const auto locate = [&](const Ints& at, Ints& from) {
    for (size_t i = 0; i < from.size(); ++i)
      from[i] = i == axis ? indices[offset_at(at, axis, index_shape)]
                          : at[i < axis ? i : i + index_shape.size() - 1];
    return true;
  };
  return pick(data, located_offsets(shape, data.shape(), locate), shape);
}

// The elements of the data that a Gather* reads or a Scatter* writes, as a tensor of offsets.
struct Addressed {
  Ints shape;
  Offsets offsets;
};

Addressed by_elements(const Call& call) {
  const Ints& sizes = call.input(0).shape();
  const Ints& shape = call.input(1).shape();
  const size_t axis = required(call.view.axis(0));
  require(shape.size() == sizes.size());
  const Ints indices = call.numbers<int64_t>(1);
  return {shape, located_offsets(shape, sizes, [&](const Ints& at, Ints& from) {
            from = at;
            from[axis] = place_of(indices[offset_at(at, 0, shape)], sizes[axis]);
            return true;
          })};
}

Addressed by_tuples(const Call& call) {
  const Ints& sizes = call.input(0).shape();
  Ints outer = call.input(1).shape();
  require(!outer.empty());
  const auto length = static_cast<size_t>(outer.back());
  outer.pop_back();
  const auto batch = static_cast<size_t>(call.node.int_or("batch_dims", 0));
  require(length > 0 && batch <= outer.size() && batch + length <= sizes.size());
  for (size_t axis = 0; axis < batch; ++axis) require(outer[axis] == sizes[axis]);
  Ints shape = outer;
  shape.insert(shape.end(), sizes.begin() + static_cast<ptrdiff_t>(batch + length), sizes.end());
  call.require_small(shape);

  const Ints indices = call.numbers<int64_t>(1);
  return {shape, located_offsets(shape, sizes, [&](const Ints& at, Ints& from) {
            const size_t tuple = offset_at(at, 0, outer) * length;
            for (size_t axis = 0; axis < batch; ++axis) from[axis] = at[axis];
            for (size_t i = 0; i < length; ++i)
              from[batch + i] = place_of(indices[tuple + i], sizes[batch + i]);
            for (size_t i = outer.size(); i < at.size(); ++i)
              from[batch + length + i - outer.size()] = at[i];
            return true;
          })};
}

template <class Number>
Tensor combined(const Call& call, const Offsets& targets, OpId combiner) {
  const Operator& op = *find_operator(combiner);
  std::vector<Number> data = call.numbers<Number>(0);
  const std::vector<Number> updates = call.numbers<Number>(2);
  for (size_t i = 0; i < targets.size(); ++i) {
    const Number pair[] = {data[targets[i]], updates[i]};
    data[targets[i]] =
        required(evaluate_scalar(op, Operands<Number>{call.node, call.type.dtype, pair}));
  }
  return call.result(data);
}

Tensor scattered(const Call& call, const Addressed& targets) {
  const Tensor& data = call.input(0);
  const Tensor& updates = call.input(2);
  require(updates.shape() == targets.shape && bit_width(data.dtype()) % 8 == 0);
  const std::string_view reduction = call.node.string_or("reduction", "none");
  if (reduction != "none") {
    const auto combine = is_float(data.dtype()) ? combined<double> : combined<int64_t>;
    if (reduction == "add") return combine(call, targets.offsets, "Add");
    if (reduction == "mul") return combine(call, targets.offsets, "Mul");
    require((reduction == "min" || reduction == "max") && call.view.opset() >= 18);
    return combine(call, targets.offsets, reduction == "min" ? "Min" : "Max");
  }
  // The updates follow the data, and each takes the place of its target.
  Offsets offsets = strided_offsets({data.size()}, {1});
  for (size_t i = 0; i < targets.offsets.size(); ++i) {
    const size_t target = targets.offsets[i];
    require(offsets[target] == target);  // Of two updates to one place, either may win.
    offsets[target] = offsets.size() + i;
  }
  const Tensor both = Tensor::from_bytes(data.dtype(), {data.size() + updates.size()},
                                         data.bytes() + updates.bytes());
  return pick(both, offsets, data.shape());
}

// OneHot takes its indices and depth in any type.
Ints whole_numbers(const Call& call, size_t slot) {
  Ints whole;
  for (const double number : call.numbers<double>(slot)) {
    require(std::abs(number) < 0x1p53 && std::trunc(number) == number);
    whole.push_back(static_cast<int64_t>(number));
  }
  return whole;
}

}  // namespace

Tensor gather(const Call& call) {
  return taken(call, call.input(0), required(call.view.axis(0)), call.numbers<int64_t>(1),
               call.input(1).shape());
}

Tensor compress(const Call& call) {
  const bool has_axis = call.node.attribute("axis") != nullptr;
  const Tensor data = has_axis ? call.input(0) : call.input(0).reshaped({call.input(0).size()});
  const size_t axis = has_axis ? required(call.view.axis(0)) : 0;
  const Ints condition = call.numbers<int64_t>(1);
  require(!call.input(0).shape().empty() && call.input(1).shape().size() == 1);
  Ints kept;
  for (size_t i = 0; i < condition.size(); ++i)
    if (condition[i] != 0) kept.push_back(static_cast<int64_t>(i));
  return taken(call, data, axis, kept, {std::ssize(kept)});
}

Tensor gather_elements(const Call& call) {
  const Addressed read = by_elements(call);
  return pick(call.input(0), read.offsets, read.shape);
}

Tensor gather_nd(const Call& call) {
  const Addressed read = by_tuples(call);
  return pick(call.input(0), read.offsets, read.shape);
}

Tensor scatter_elements(const Call& call) { return scattered(call, by_elements(call)); }

Tensor scatter_nd(const Call& call) { return scattered(call, by_tuples(call)); }

Tensor one_hot(const Call& call) {
  const Ints indices = whole_numbers(call, 0);
  const Ints depth = whole_numbers(call, 1);
  require(depth.size() == 1 && depth[0] > 0 && call.input(2).shape() == Ints{2});
  // Negative indices got their meaning in opset 11.
  for (const int64_t index : indices) require(index >= 0 || call.view.opset() >= 11);
  Ints shape = call.input(0).shape();
  const size_t axis = required(normalize_axis(call.node.int_or("axis", -1), shape.size() + 1));
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), depth[0]);
  call.require_small(shape);

  Ints strides = strides_of(call.input(0).shape());
  strides.insert(strides.begin() + static_cast<ptrdiff_t>(axis), 0);
  const Offsets sources = strided_offsets(shape, strides);
  const auto locate = [&](const Ints& at, Ints& from) {
    const int64_t index = indices[sources[offset_at(at, 0, shape)]];
    from[0] = at[axis] == (index < 0 ? index + depth[0] : index);
    return true;
  };
  return pick(call.input(2), located_offsets(shape, {2}, locate), shape);
}

Tensor non_zero(const Call& call) {
  const Ints& sizes = call.input(0).shape();
  // For a scalar, ONNX gives no row of indices and ONNX Runtime gives one.
  require(!sizes.empty());
  const std::vector<double> data = call.numbers<double>(0);
  const Ints shape = {std::ssize(sizes), std::ssize(data) - std::ranges::count(data, 0.0)};
  call.require_small(shape);
  const Ints strides = strides_of(sizes);
  Ints places;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    for (size_t i = 0; i < data.size(); ++i)
      if (data[i] != 0) places.push_back(static_cast<int64_t>(i) / strides[axis] % sizes[axis]);
  return Tensor::from_ints(DType::int64, shape, places);
}

}  // namespace graft::evaluators
