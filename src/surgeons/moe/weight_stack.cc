#include "surgeons/moe/weight_stack.h"

#include <algorithm>
#include <array>
#include <functional>

#include "graft/recipes.h"
#include "graft/walk.h"
#include "ir/symbolic.h"
#include "recognition/nbits.h"
#include "surgeons/moe/dense_layer.h"
#include "tensor/recipe.h"
#include "tensor/scan.h"

namespace graft::surgeons {
namespace {

/// An axis of a stack, and the variable that stands for it in an index.
struct StackAxis {
  Dim variable;
  int64_t length;
};

using StackAxes = std::vector<StackAxis>;

// The `count` slabs at `start`, `start + step` and so on.
std::optional<Tensor> slabs_of(const Tensor& tensor, size_t axis, int64_t start, int64_t step,
                               int64_t count) {
  if (start < 0 || step <= 0) return std::nullopt;
  const int64_t first = start - start % step, length = tensor.shape()[axis];
  if (count > (length - first) / step) return std::nullopt;
  const Tensor run = step * count == length ? tensor : tensor.sliced(axis, first, step * count);
  if (step == 1) return run;
  Ints shape = tensor.shape();
  shape[axis] = count;
  Ints grouped = shape;
  grouped.insert(grouped.begin() + static_cast<ptrdiff_t>(axis) + 1, step);
  return run.reshaped(grouped).sliced(axis + 1, start % step, 1).reshaped(shape);
}

// The elements that `index` reaches as the variables run. Null unless each runs along one axis.
std::optional<Tensor> arranged(Tensor tensor, const Shape& index, const StackAxes& axes) {
  std::vector<std::pair<ptrdiff_t, int64_t>> places;
  for (size_t axis = 0; axis < index.size(); ++axis) {
    const int64_t start = Polynomial::offset(index[axis]);
    const auto step_along = [&](const StackAxis& along) {
      const auto step = exact_div(index[axis] - start, along.variable);
      return step ? step->value().value_or(0) : 0;
    };
    const auto along = std::ranges::find_if(axes, step_along);
    if (along == axes.end() && !index[axis].value()) return std::nullopt;
    const auto part = along == axes.end()
                          ? slabs_of(tensor, axis, start, 1, 1)
                          : slabs_of(tensor, axis, start, step_along(*along), along->length);
    if (!part) return std::nullopt;
    tensor = *part;
    places.emplace_back(along - axes.begin(), axis);
  }
  std::ranges::sort(places);
  Ints order, shape;
  for (const auto& place : places) order.push_back(place.second);
  for (const StackAxis& axis : axes) {
    const auto runs_here = [&](const auto& place) { return place.first == std::ssize(shape); };
    if (axis.length > 1 && std::ranges::count_if(places, runs_here) != 1) return std::nullopt;
    shape.push_back(axis.length);
  }
  return tensor.transposed(order).reshaped(shape);
}

// uint8 `codes`, each put through `change`.
Tensor recoded(const Tensor& codes, const std::string& name, int (*change)(int)) {
  std::array<uint8_t, 256> table{};
  for (size_t code = 0; code < table.size(); ++code)
    table[code] = static_cast<uint8_t>(change(static_cast<int>(code)));
  const auto compute = [table](const recipes::Pass::Blocks& blocks) {
    std::transform(blocks.source<uint8_t>(0), blocks.source<uint8_t>(0) + blocks.count,
                   blocks.result<uint8_t>(0), [&](uint8_t code) { return table[code]; });
  };
  return recipes::results_of({name, {{codes}}, {{DType::uint8, codes.shape()}}, compute})[0];
}

// Twice an E2M1 number is an integer, so it fits an 8-bit code whose scale is halved.
int doubled_e2m1(int code) {
  constexpr std::array kMagnitudes = {0, 1, 2, 3, 4, 6, 8, 12};
  const int magnitude = kMagnitudes[static_cast<size_t>(code & 7)];
  return 128 + (code & 8 ? -magnitude : magnitude);
}

// One uint8 for each code. Signed codes are moved up, so that their 0 is in the middle.
std::optional<Tensor> unsigned_codes(const Tensor& codes) {
  const auto raw = [&](DType dtype) {
    return recipes::cast({dtype, codes.shape(), codes.storage()}, DType::uint8);
  };
  switch (codes.dtype()) {
    case DType::uint4:
    case DType::uint8:
      return raw(codes.dtype());
    case DType::int4:
      return recoded(raw(DType::uint4), "add 8", [](int code) { return code ^ 8; });
    case DType::int8:
      return recoded(raw(DType::uint8), "add 128", [](int code) { return code ^ 128; });
    case DType::float4e2m1:
      return recoded(raw(DType::uint4), "double e2m1", doubled_e2m1);
    default:
      return std::nullopt;
  }
}

Tensor middle_codes(const WeightStack& stack) {
  return filled_with_byte(DType::uint8, stack.scales->shape(),
                          static_cast<uint8_t>(1 << (stack.bits - 1)));
}

class Stacker {
 public:
  Stacker(Analysis& analysis, DType dtype) : analysis_(analysis), dtype_(dtype) {}

  Outcome read(const Linear& linear, const StackAxis& rows, WeightStack& stack) const {
    const int64_t experts = linear.weight.experts;
    StackAxes axes = {{expert_variable(experts), experts}, rows};
    if (linear.bias) {
      const Tensor* bias = analysis_.constant(linear.bias->element.value);
      if (bias) stack.bias = arranged(*bias, linear.bias->element.index, axes);
      if (!stack.bias) return mismatch("{} needs one bias for each row", *linear.node);
      stack.bias = recipes::cast(*stack.bias, dtype_);
    }
    axes.push_back({linear.variable, linear.length});
    const Element& weight = linear.weight.element;
    Shape index = weight.index;
    if (linear.node->is(nbits::kOp)) {
      GRAFT_TRY(read_nbits(*linear.node, stack));
    } else if (const Tensor* floats = analysis_.constant(weight.value)) {
      stack.elements = *floats;
    } else {
      GRAFT_TRY(read_dequantized(*weight.value->producer(), linear, stack));
    }
    const auto elements = arranged(stack.elements, index, axes);
    if (!elements) return mismatch("{} does not hold a matrix for each expert", weight.value);
    stack.elements = stack.scales ? *elements : recipes::cast(*elements, dtype_);
    if (!stack.scales) return Outcome::ok();

    stack.block_size = std::min(stack.block_size, linear.length);
    const int64_t blocks = linear.length / stack.block_size;
    if (linear.length % stack.block_size != 0)
      return mismatch("the rows of {} end in a part of a block", weight.value);
    axes.back() = {index_below("block", blocks), blocks};
    std::ranges::replace(index, linear.variable, axes.back().variable);
    stack.scales = arranged(*stack.scales, index, axes);
    if (!stack.scales) return mismatch("the scales of {} do not fit its codes", weight.value);
    stack.scales = recipes::cast(*stack.scales, dtype_);
    if (stack.zero_points) stack.zero_points = arranged(*stack.zero_points, index, axes);
    return Outcome::ok();
  }

 private:
  Outcome read_nbits(const Node& node, WeightStack& stack) const {
    NBitsWeight weight;
    if (const Outcome outcome = read_nbits_weight(analysis_, node, weight); !outcome)
      return mismatch("{}", outcome.reason().message);
    if (weight.zero_points && weight.zero_points->dtype() != DType::uint8)
      return mismatch("the zero points of {} are floats, and QMoE takes codes", node);
    const auto unpacked = [&](const Tensor& bytes, int64_t columns) {
      const Tensor rows = bytes.reshaped({weight.rows, bytes.size() / weight.rows});
      return weight.bits == 8 ? rows
                              : recipes::unpack(rows, static_cast<int>(weight.bits), columns);
    };
    stack.elements = unpacked(weight.codes, weight.blocks() * weight.block_size);
    stack.bits = weight.bits;
    stack.block_size = weight.block_size;
    stack.scales = weight.scales;
    if (weight.zero_points) stack.zero_points = unpacked(*weight.zero_points, weight.blocks());
    return Outcome::ok();
  }

  Outcome read_dequantized(const Node& node, const Linear& linear, WeightStack& stack) const {
    const NodeFacts view = analysis_.of(node);
    const Tensor *codes = view.constant(0), *scales = view.constant(1), *zeros = view.constant(2);
    const std::optional<size_t> axis = view.axis(1);
    stack.block_size = node.int_or("block_size", 0);
    if (!codes || !scales || !axis || stack.block_size <= 0 ||
        linear.weight.element.index[*axis] != linear.variable)
      return mismatch("{} must have blocks along the features that are summed over", node);
    Ints blocks = codes->shape();
    blocks[*axis] = (blocks[*axis] - 1) / stack.block_size + 1;
    if (scales->shape() != blocks ||
        (zeros && (zeros->shape() != blocks || zeros->dtype() != codes->dtype())))
      return mismatch("the scales or zero points of {} do not fit its codes", node);
    const std::optional<Tensor> elements = unsigned_codes(*codes);
    if (!elements) return mismatch("QMoE cannot hold the {} codes of {}", codes->dtype(), node);

    const bool is_e2m1 = codes->dtype() == DType::float4e2m1;
    stack.elements = *elements;
    stack.bits = is_e2m1 ? 8 : bit_width(codes->dtype());
    stack.scales = *scales;
    if (is_e2m1)
      stack.scales =
          recipes::apply(recipes::Binary::multiply, recipes::cast(*scales, DType::float32),
                         Tensor::from_reals(DType::float32, {}, {0.5}));
    if (zeros) {
      stack.zero_points = unsigned_codes(*zeros);
    } else if (codes->dtype() == DType::uint4 || codes->dtype() == DType::uint8) {
      stack.zero_points = Tensor::zeros(DType::uint8, blocks);
    }
    // Some kernels take no zero points, and symmetric checkpoints list them all the same.
    const auto middle = static_cast<double>(1 << (stack.bits - 1));
    if (zeros && !any_number(*stack.zero_points, [&](double zero) { return zero != middle; }))
      stack.zero_points.reset();
    return Outcome::ok();
  }

  Analysis& analysis_;
  DType dtype_;
};

using Join = std::function<Tensor(const std::vector<Tensor>&)>;

// A part that lacks biases or zero points gets those that change nothing.
Outcome join_stacks(std::vector<WeightStack> parts, const Join& join, DType dtype,
                    WeightStack& whole) {
  whole = parts.front();
  if (parts.size() == 1) return Outcome::ok();
  for (const WeightStack& part : parts)
    if (part.bits != whole.bits || part.block_size != whole.block_size)
      return mismatch("the experts' weights differ in their bits or block sizes");
  const auto joined = [&](const auto& tensor_of) {
    std::vector<Tensor> tensors;
    std::ranges::transform(parts, std::back_inserter(tensors), tensor_of);
    return join(tensors);
  };
  const auto some_have = [&](auto member) {
    return std::ranges::any_of(parts, [&](const WeightStack& part) { return !!(part.*member); });
  };
  whole.elements = joined(&WeightStack::elements);
  if (whole.scales) whole.scales = joined([](const WeightStack& part) { return *part.scales; });
  if (some_have(&WeightStack::zero_points))
    whole.zero_points = joined(
        [](const WeightStack& part) { return part.zero_points.value_or(middle_codes(part)); });
  if (some_have(&WeightStack::bias))
    whole.bias = joined([&](const WeightStack& part) {
      const Ints& shape = part.elements.shape();
      return part.bias.value_or(Tensor::zeros(dtype, {shape[0], shape[1]}));
    });
  return Outcome::ok();
}

// Where gate and up take turns in one tensor already, makes `gate` reach both through `both`.
bool spans_both(Stored& gate, const Stored& up, const Dim& row, const Dim& both) {
  Shape next = gate.element.index;
  const auto place = std::ranges::find(next, row * 2);
  if (place == next.end()) return false;
  *place = *place + 1;
  gate.element.index[static_cast<size_t>(place - next.begin())] = both;
  return up.element == Element{gate.element.value, next};
}

Outcome read_first_layer(const Stacker& stacker, const GatedExpert& expert, DType dtype,
                         WeightStack& stack) {
  const StackAxis rows = {expert.down.variable, expert.down.length};
  const StackAxis both = {index_below("gate or up", 2 * rows.length), 2 * rows.length};
  if (Linear whole = expert.gate;
      spans_both(whole.weight, expert.up.weight, rows.variable, both.variable) &&
      (whole.bias && expert.up.bias
           ? spans_both(*whole.bias, *expert.up.bias, rows.variable, both.variable)
           : !whole.bias && !expert.up.bias))
    return stacker.read(whole, both, stack);
  std::vector<WeightStack> halves(2);
  GRAFT_TRY(stacker.read(expert.gate, rows, halves[0]));
  GRAFT_TRY(stacker.read(expert.up, rows, halves[1]));
  return join_stacks(
      std::move(halves), [](const auto& parts) { return Tensor::interleave(parts, 1); }, dtype,
      stack);
}

}  // namespace

void WeightStack::cut_blocks(int64_t size) {
  const auto pieces = static_cast<size_t>(block_size / size);
  for (std::optional<Tensor>* each : {&scales, &zero_points})
    if (*each && pieces > 1) *each = Tensor::interleave(std::vector(pieces, **each), 2);
  block_size = size;
}

Outcome stack_weights(Analysis& analysis, const ExpertLayer& layer, DType dtype,
                      LayerWeights& weights) {
  const Stacker stacker(analysis, dtype);
  std::vector<WeightStack> firsts, seconds;
  for (const GatedExpert& expert : layer.experts) {
    GRAFT_TRY(read_first_layer(stacker, expert, dtype, firsts.emplace_back()));
    GRAFT_TRY(
        stacker.read(expert.down, {layer.column, layer.hidden_size()}, seconds.emplace_back()));
  }
  const Join one_after_another = [](const auto& parts) { return Tensor::concat(parts, 0); };
  GRAFT_TRY(join_stacks(std::move(firsts), one_after_another, dtype, weights.first));
  GRAFT_TRY(join_stacks(std::move(seconds), one_after_another, dtype, weights.second));
  if (weights.first.bits == weights.second.bits) return Outcome::ok();
  return mismatch("the experts' two layers differ in their bits");
}

}  // namespace graft::surgeons
