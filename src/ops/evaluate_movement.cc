// Operators that rearrange a constant by a fixed pattern. They copy bits, whatever the type.
#include <algorithm>
#include <numeric>

#include "ir/symbolic.h"
#include "ops/evaluate.h"
#include "ops/evaluators.h"

namespace graft::evaluators {
namespace {

const Tensor& whole_byte_data(const Call& call) {
  require(bit_width(call.input(0).dtype()) % 8 == 0);
  return call.input(0);
}

Tensor cut_out(const Tensor& data, const AxisSlice& cut) {
  require(cut.step == 1);
  const int64_t start = required(cut.start.value());
  const int64_t length = required(cut.length.value());
  require(start >= 0 && length >= 0 && length <= data.shape()[cut.axis] - start);
  return data.sliced(cut.axis, start, length);
}

// The output, whose axes correspond to those of the first input.
Tensor rearranged(const Call& call, const std::function<bool(const Ints& at, Ints& from)>& locate,
                  const Tensor* fill = nullptr) {
  const Tensor& data = call.input(0);
  const Ints shape = call.shape();
  require(shape.size() == data.shape().size());
  return pick(data, located_offsets(shape, data.shape(), locate), shape, fill);
}

// Where the channels of a block lie, in DepthToSpace and SpaceToDepth.
struct BlockLayout {
  BlockLayout(const Call& call, const Ints& deep, const Ints& wide)
      : size(call.node.int_or("blocksize", 0)),
        channel_first(call.node.string_or("mode", "DCR") == "CRD") {
    require(channel_first || call.node.string_or("mode", "DCR") == "DCR");
    require(deep.size() == 4 && wide.size() == 4 && size > 0);
    channels = wide[1];
    require(deep[1] == times(channels, times(size, size)) && wide[2] == times(deep[2], size) &&
            wide[3] == times(deep[3], size));
  }

  int64_t size;
  bool channel_first;
  int64_t channels = 0;
};

// What Pad adds at the start of each axis, and then at the end of each.
Ints pads_of(const Call& call) {
  const size_t rank = call.input(0).shape().size();
  const Ints given = required(call.view.ints(1, "pads"));
  Ints axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (call.node.input(3)) {
    require(call.view.axes(3, rank).has_value());
    axes = call.numbers<int64_t>(3);
  }
  require(given.size() == 2 * axes.size());
  Ints pads(2 * rank);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = *normalize_axis(axes[i], rank);
    pads[axis] = given[i];
    pads[rank + axis] = given[axes.size() + i];
  }
  return pads;
}

// Runtimes differ on whether they crop or pad first, and on borders wider than the data.
bool is_agreed_border(std::string_view mode, int64_t size, int64_t before, int64_t after) {
  const int64_t cropped = plus(std::min<int64_t>(before, 0), std::min<int64_t>(after, 0));
  if (mode == "constant") return cropped >= -size;
  const int64_t widest = std::max(before, after);
  return cropped == 0 && (mode == "edge" || widest <= (mode == "reflect" ? size - 1 : size));
}

}  // namespace

Tensor reshape_recipe(const Call& call) {
  call.require_flat_parameters();
  const Ints shape = call.shape();
  const Tensor& data = call.input(0);
  // The first test is safe from overflow, and the second is exact.
  require(extent_of(shape) < 0x1p62 && product(to_shape(shape)) == data.size());
  return data.reshaped(shape);
}

Tensor transpose_recipe(const Call& call) {
  return whole_byte_data(call).transposed(required(call.view.permutation()));
}

Tensor concat_recipe(const Call& call) {
  const Ints shape = call.shape();
  const size_t axis = required(call.view.axis(0));
  std::vector<Tensor> parts;
  for (size_t slot = 0; slot < call.view.inputs.size(); ++slot) {
    const Tensor& part = parts.emplace_back(call.input(slot));
    Ints widened = part.shape();
    require(widened.size() == shape.size());
    widened[axis] = shape[axis];
    require(widened == shape && part.dtype() == whole_byte_data(call).dtype());
  }
  return Tensor::concat(parts, axis);
}

Tensor split_recipe(const Call& call) {
  call.require_flat_parameters();
  const std::vector<AxisSlice> pieces = required(call.view.pieces());
  // The last piece may be smaller only if `num_outputs` asks for the pieces.
  require(call.view.has_list(1, "split") || call.node.attribute("num_outputs") ||
          pieces.front().length == pieces.back().length);
  return cut_out(whole_byte_data(call), pieces[call.slot]);
}

Tensor slice_recipe(const Call& call) {
  call.require_flat_parameters();
  Tensor data = whole_byte_data(call);
  for (const AxisSlice& cut : required(call.view.slices())) data = cut_out(data, cut);
  return data;
}

Tensor strided_slice(const Call& call) {
  call.require_flat_parameters();
  const std::vector<AxisSlice> cuts = required(call.view.slices());
  return rearranged(call, [&](const Ints& at, Ints& from) {
    from = at;
    for (const AxisSlice& cut : cuts)
      from[cut.axis] = required(cut.start.value()) + at[cut.axis] * cut.step;
    return true;
  });
}

Tensor expand(const Call& call) {
  const Tensor& data = call.input(0);
  const Ints shape = call.shape();
  const Ints wanted = call.numbers<int64_t>(1);
  require(call.input(1).shape().size() == 1 && broadcast_offsets(wanted, shape));
  return pick(data, required(broadcast_offsets(data.shape(), shape)), shape);
}

Tensor tile(const Call& call) {
  const Ints& sizes = call.input(0).shape();
  const Ints repeats = call.numbers<int64_t>(1);
  require(call.input(1).shape() == Ints{std::ssize(sizes)});
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    require(times(sizes[axis], repeats[axis]) >= 0);
  return rearranged(call, [&](const Ints& at, Ints& from) {
    for (size_t axis = 0; axis < at.size(); ++axis) from[axis] = at[axis] % sizes[axis];
    return true;
  });
}

Tensor depth_to_space(const Call& call) {
  const BlockLayout block(call, call.input(0).shape(), call.shape());
  const int64_t size = block.size;
  return rearranged(call, [&](const Ints& at, Ints& from) {
    const int64_t place = at[2] % size * size + at[3] % size;
    from = {at[0],
            block.channel_first ? at[1] * size * size + place : place * block.channels + at[1],
            at[2] / size, at[3] / size};
    return true;
  });
}

Tensor space_to_depth(const Call& call) {
  const BlockLayout block(call, call.shape(), call.input(0).shape());
  const int64_t size = block.size;
  return rearranged(call, [&](const Ints& at, Ints& from) {
    const int64_t place = block.channel_first ? at[1] % (size * size) : at[1] / block.channels;
    from = {at[0], block.channel_first ? at[1] / (size * size) : at[1] % block.channels,
            at[2] * size + place / size, at[3] * size + place % size};
    return true;
  });
}

Tensor pad(const Call& call) {
  call.require_flat_parameters();
  const Tensor& data = call.input(0);
  const Ints& sizes = data.shape();
  const Ints pads = pads_of(call);
  const std::string_view mode = call.node.string_or("mode", "constant");
  require(mode == "constant" || mode == "edge" || mode == "reflect" ||
          (mode == "wrap" && call.view.opset() >= 19));
  Ints shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    const int64_t after = pads[sizes.size() + axis];
    require(is_agreed_border(mode, sizes[axis], pads[axis], after));
    shape.push_back(plus(plus(sizes[axis], pads[axis]), after));
  }
  require(!sizes.empty() && shape == call.shape());

  std::optional<Tensor> fill;
  if (call.node.input(2)) fill = call.input(2);
  if (const auto* value = call.node.find<float>("value"))
    fill = Tensor::from_reals(data.dtype(), {}, {*value});
  // This type has no zero.
  require(fill || data.dtype() != DType::float8e8m0);
  const auto locate = [&](const Ints& at, Ints& from) {
    for (size_t axis = 0; axis < at.size(); ++axis) {
      const int64_t last = sizes[axis] - 1;
      int64_t& place = from[axis] = at[axis] - pads[axis];
      if (place >= 0 && place <= last) continue;
      if (mode == "constant") return false;
      if (mode == "edge") place = place < 0 ? 0 : last;
      if (mode == "reflect") place = place < 0 ? -place : 2 * last - place;
      if (mode == "wrap") place += place < 0 ? sizes[axis] : -sizes[axis];
    }
    return true;
  };
  return rearranged(call, locate, fill ? &*fill : nullptr);
}

Tensor trilu(const Call& call) {
  const size_t rank = call.input(0).shape().size();
  require(rank >= 2);
  const int64_t diagonal = call.node.input(1) ? call.integer(1) : 0;
  const bool upper = call.node.int_or("upper", 1) != 0;
  return rearranged(call, [&](const Ints& at, Ints& from) {
    from = at;
    const int64_t above = at[rank - 1] - at[rank - 2];
    return upper ? above >= diagonal : above <= diagonal;
  });
}

}  // namespace graft::evaluators
