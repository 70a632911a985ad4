#include "recognition/nbits.h"

#include <algorithm>
#include <bit>

#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "tensor/numbers.h"

namespace graft {

bool nbits::is_block_size(int64_t size) {
  return size >= 16 && size <= INT32_MAX && std::has_single_bit(static_cast<uint64_t>(size));
}

std::vector<double> NBitsWeight::dequantized_row(int64_t row) const {
  const std::vector<double> steps = scales.sliced(0, row, 1).reals();
  std::vector<double> zeros(steps.size(), 1 << (bits - 1));
  if (zero_points && zero_points->dtype() == DType::uint8) {
    const std::string packed = zero_points->sliced(0, row, 1).bytes();
    for (size_t block = 0; block < zeros.size(); ++block)
      zeros[block] = code_at(packed, static_cast<int64_t>(block), bits);
  } else if (zero_points) {
    zeros = zero_points->sliced(0, row, 1).reals();
  }
  const std::string packed = codes.sliced(0, row, 1).bytes();
  std::vector<double> numbers;
  for (int64_t column = 0; column < depth; ++column) {
    const auto block = static_cast<size_t>(column / block_size);
    numbers.push_back((code_at(packed, column, bits) - zeros[block]) * steps[block]);
  }
  return numbers;
}

Outcome read_nbits_tensors(Analysis& analysis, const Value* codes, const Value* scales,
                           const Value* zero_points, NBitsWeight& weight) {
  const auto is_size = [](int64_t size) { return size > 0 && size <= INT32_MAX; };
  if (!is_size(weight.rows) || !is_size(weight.depth) || !is_size(weight.block_size) ||
      (weight.bits != 2 && weight.bits != 4 && weight.bits != 8))
    return Outcome::declined(
        "weight-layout", text("{} cannot have N = {}, K = {}, bits = {} and block_size = {}", codes,
                              weight.rows, weight.depth, weight.bits, weight.block_size));

  const auto read = [&](const Value* value, bool packed, const Ints& shape, Tensor& tensor) {
    const Tensor* stored = analysis.constant(value);
    if (!stored) return Outcome::declined("not-constant", text("{} must be a constant", value));
    if (stored->size() != Tensor::zeros(stored->dtype(), shape).size() ||
        !(packed ? stored->dtype() == DType::uint8 : is_float(stored->dtype())))
      return Outcome::declined("weight-layout",
                               text("{} is {}, and the attributes call for {} {}", value,
                                    analysis.type(value), shape, packed ? "bytes" : "floats"));
    tensor = stored->reshaped(shape);
    return Outcome::ok();
  };
  const auto bytes_for = [&](int64_t count) { return (count * weight.bits + 7) / 8; };
  const int64_t blocks = weight.blocks();
  GRAFT_TRY(read(codes, true, {weight.rows, blocks, bytes_for(weight.block_size)}, weight.codes));
  GRAFT_TRY(read(scales, false, {weight.rows, blocks}, weight.scales));
  if (!zero_points) return Outcome::ok();
  const bool packed = analysis.dtype(zero_points) == DType::uint8;
  return read(zero_points, packed, {weight.rows, packed ? bytes_for(blocks) : blocks},
              weight.zero_points.emplace(weight.scales));
}

Outcome read_nbits_weight(Analysis& analysis, const Node& node, NBitsWeight& weight) {
  const std::vector<std::string_view>& known = find_runtime_op(nbits::kOp)->attributes;
  for (const Attribute& attribute : node.attributes)
    if (std::ranges::find(known, attribute.name) == known.end() || !attribute.reference.empty())
      return Outcome::declined("unknown-attribute",
                               text("{} has the attribute {}, which may change the layout", node,
                                    quote(attribute.name)));
  weight = {node.int_or("N", 0), node.int_or("K", 0), node.int_or("bits", 4),
            node.int_or("block_size", 0)};
  return read_nbits_tensors(analysis, node.input(nbits::kCodes), node.input(nbits::kScales),
                            node.input(nbits::kZeroPoints), weight);
}

}  // namespace graft
