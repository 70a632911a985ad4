// Constant evaluation of the operators that move data.
#include "ops/evaluate.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft {
namespace {

using Offsets = std::vector<size_t>;

// Reading a recipe recurses through those beneath it.
constexpr int kDeepestRecipe = 8;
constexpr int64_t kSmallEnoughToHold = 256;

// Of the elements of a strided view, in row-major order.
Offsets strided_offsets(const Ints& shape, const Ints& strides, int64_t start) {
  Offsets offsets = {static_cast<size_t>(start)};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Offsets longer;
    longer.reserve(offsets.size() * static_cast<size_t>(shape[axis]));
    for (const size_t base : offsets)
      for (int64_t i = 0; i < shape[axis]; ++i)
        longer.push_back(base + static_cast<size_t>(i * strides[axis]));
    offsets = std::move(longer);
  }
  return offsets;
}

Ints strides_of(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

// Copies the runs of `run` elements that start at `offsets`.
Tensor pick(const Tensor& source, const Offsets& offsets, size_t run, const Ints& shape) {
  const auto width = static_cast<size_t>(bit_width(source.dtype()) / 8);
  std::string bytes(offsets.size() * run * width, '\0');
  const Tensor held = source.byte_size() <= std::max<uint64_t>(bytes.size() * 4, kChunkBytes)
                          ? Tensor::from_bytes(source.dtype(), source.shape(), source.bytes())
                          : source;
  for (size_t i = 0; i < offsets.size() && !bytes.empty(); ++i)
    held.storage()->read(offsets[i] * width, {&bytes[i * run * width], run * width});
  return Tensor::from_bytes(source.dtype(), shape, std::move(bytes));
}

std::optional<Tensor> slice(Tensor data, const std::vector<AxisSlice>& cuts, const Ints& shape,
                            bool small) {
  if (std::ranges::all_of(cuts, [](const AxisSlice& cut) { return cut.step == 1; })) {
    for (const AxisSlice& cut : cuts)
      data = data.sliced(cut.axis, *cut.start.value(), shape[cut.axis]);
    return data;
  }
  if (!small) return std::nullopt;
  Ints strides = strides_of(data.shape());
  int64_t start = 0;
  for (const AxisSlice& cut : cuts) {
    start += *cut.start.value() * strides[cut.axis];
    strides[cut.axis] *= shape[cut.axis] > 1 ? cut.step : 0;
  }
  return pick(data, strided_offsets(shape, strides, start), 1, shape);
}

std::optional<Tensor> concat(const NodeFacts& view, const Ints& shape) {
  const size_t axis = *view.axis(0);
  std::vector<Tensor> parts;
  for (size_t slot = 0; slot < view.inputs.size(); ++slot) {
    if (!view.constant(slot)) return std::nullopt;
    const Tensor& part = parts.emplace_back(*view.constant(slot));
    Ints widened = part.shape();
    widened[axis] = shape[axis];
    if (widened != shape || part.dtype() != parts[0].dtype()) return std::nullopt;
  }
  return Tensor::concat(parts, axis);
}

std::optional<Tensor> gather(const NodeFacts& view, const Ints& shape) {
  const Tensor& data = *view.constant(0);
  if (!is_integer(view.dtype(1))) return std::nullopt;
  const size_t axis = *view.axis(0);
  const int64_t size = data.shape()[axis];
  const int64_t run = strides_of(data.shape())[axis];
  const Ints indices = view.constant(1)->ints();
  Offsets offsets;
  for (int64_t base = 0; base < data.size(); base += size * run) {
    for (const int64_t index : indices) {
      if (index < -size || index >= size) return std::nullopt;
      offsets.push_back(static_cast<size_t>(base + (index < 0 ? index + size : index) * run));
    }
  }
  return pick(data, offsets, static_cast<size_t>(run), shape);
}

std::optional<Tensor> expand(const Tensor& data, const Ints& shape) {
  const auto offsets = broadcast_offsets(data.shape(), shape);
  return offsets ? std::optional(pick(data, *offsets, 1, shape)) : std::nullopt;
}

std::optional<Tensor> move(const NodeFacts& view, size_t slot, const Ints& shape, bool small) {
  const Node& node = view.node;
  const Tensor& data = *view.constant(0);
  if (only_reshapes(node)) {
    if (product(to_shape(shape)) != data.size()) return std::nullopt;
    return data.reshaped(shape);
  }
  if (bit_width(data.dtype()) % 8 != 0) return std::nullopt;
  if (node.is("Transpose")) return data.transposed(*view.permutation());
  if (node.is("Concat")) return concat(view, shape);
  if (node.is("Split")) return slice(data, {view.pieces()->at(slot)}, shape, small);
  if (node.is("Slice"))
    return view.slices() ? slice(data, *view.slices(), shape, small) : std::nullopt;
  if (!small) return std::nullopt;
  if (node.is("Gather")) return gather(view, shape);
  if (node.is("Expand")) return expand(data, shape);
  if (node.is("ConstantOfShape")) {
    const auto* fill = node.find<Tensor>("value");
    if (!fill) return Tensor::zeros(DType::float32, shape);
    if (fill->size() != 1 || !is_numeric(fill->dtype())) return std::nullopt;
    return expand(fill->reshaped({}), shape);
  }
  return std::nullopt;
}

}  // namespace

bool only_reshapes(const Node& node) {
  return node.is("Reshape") || node.is("Squeeze") || node.is("Unsqueeze") || node.is("Flatten") ||
         node.is("Identity");
}

std::optional<Offsets> broadcast_offsets(const Ints& from, const Ints& to) {
  if (from.size() > to.size()) return std::nullopt;
  const size_t added = to.size() - from.size();
  Ints strides = strides_of(from);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] != 1 && from[axis] != to[added + axis]) return std::nullopt;
    if (from[axis] == 1) strides[axis] = 0;
  }
  strides.insert(strides.begin(), added, 0);
  return strided_offsets(to, strides, 0);
}

std::optional<Tensor> constant_attribute(const Node& node) {
  if (const auto* tensor = node.find<Tensor>("value")) return *tensor;
  if (const auto* one = node.find<int64_t>("value_int"))
    return Tensor::from_ints(DType::int64, {}, {*one});
  if (const auto* one = node.find<float>("value_float"))
    return Tensor::from_reals(DType::float32, {}, {*one});
  if (const auto* list = node.find<Ints>("value_ints"))
    return Tensor::from_ints(DType::int64, {std::ssize(*list)}, *list);
  if (const auto* list = node.find<std::vector<float>>("value_floats"))
    return Tensor::from_reals(DType::float32, {std::ssize(*list)}, {list->begin(), list->end()});
  return std::nullopt;
}

std::optional<std::pair<size_t, size_t>> axes_of_shape_op(const NodeFacts& view) {
  if (!view.shape(0)) return std::nullopt;
  const int64_t rank = std::ssize(*view.shape(0));
  const auto clamped = [&](int64_t axis) {
    return static_cast<size_t>(std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank));
  };
  const size_t first = clamped(view.node.int_or("start", 0));
  return std::pair(first, std::max(first, clamped(view.node.int_or("end", rank))));
}

std::optional<std::vector<Tensor>> evaluate(const NodeFacts& view, const std::vector<Type>& outputs,
                                            int64_t size_limit) {
  if (view.node.is("Constant") && outputs.size() == 1) {
    auto tensor = constant_attribute(view.node);
    return tensor ? std::optional(std::vector{*std::move(tensor)}) : std::nullopt;
  }
  if (!view.constant(0) || !view.node.op().domain.empty() || view.opset() < 7) return std::nullopt;
  bool small_inputs = true;
  for (size_t slot = 0; slot < (view.node.is("CastLike") ? 1 : view.inputs.size()); ++slot) {
    const Tensor* input = view.constant(slot);
    if (view.inputs[slot] && (!input || input->storage()->depth() >= kDeepestRecipe))
      return std::nullopt;
    small_inputs = small_inputs && (!input || input->size() <= size_limit);
  }

  std::vector<Tensor> results;
  for (const Type& type : outputs) {
    const std::optional<Ints> shape = type.shape ? to_ints(*type.shape) : std::nullopt;
    if (!shape || std::ranges::any_of(*shape, [](int64_t size) { return size < 0; }))
      return std::nullopt;
    double count = 1;  // Empty axes count as 1: loops over the others still run.
    for (const int64_t size : *shape) count *= static_cast<double>(std::max<int64_t>(size, 1));
    const bool small = count <= static_cast<double>(size_limit);
    std::optional<Tensor> result = move(view, results.size(), *shape, small);
    if (!result && small && small_inputs) result = evaluate_arithmetic(view, type.dtype, *shape);
    if (!result) return std::nullopt;
    if (result->size() <= kSmallEnoughToHold && result->storage()->depth() > 0)
      result = Tensor::from_bytes(result->dtype(), *shape, result->bytes());
    results.push_back(*std::move(result));
  }
  return results;
}

}  // namespace graft
