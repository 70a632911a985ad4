#include "surgeons/quantization/nbits.h"

#include <bit>

namespace graft::surgeons {

bool nbits::is_block_size(int64_t size) {
  return size >= kSmallestBlock && std::has_single_bit(static_cast<uint64_t>(size));
}

Outcome read_nbits_weight(Match& m, const Node& node, NBitsWeight& weight) {
  GRAFT_TRY(m.prove_attributes_among(node, {"K", "N", "bits", "block_size", "accuracy_level"}));
  weight = {node.int_or("N", 0), node.int_or("K", 0), node.int_or("bits", 4),
            node.int_or("block_size", 0)};
  const auto is_size = [](int64_t size) { return size > 0 && size <= INT32_MAX; };
  if (!is_size(weight.rows) || !is_size(weight.depth) || !is_size(weight.block_size) ||
      !nbits::is_block_size(weight.block_size) ||
      (weight.bits != 2 && weight.bits != 4 && weight.bits != 8))
    return m.decline("weight-layout", "{} has N = {}, K = {}, bits = {} and block_size = {}", node,
                     weight.rows, weight.depth, weight.bits, weight.block_size);

  const auto read = [&](size_t slot, bool packed, const Ints& shape, Tensor& tensor) -> Outcome {
    GRAFT_TRY(m.prove_constant(node.input(slot)));
    const Tensor& stored = *m.constant(node.input(slot));
    if (stored.size() != Tensor::zeros(stored.dtype(), shape).size() ||
        !(packed ? stored.dtype() == DType::uint8 : is_float(stored.dtype())))
      return m.decline("weight-layout", "by the attributes of {}, {} should hold {} {}", node,
                       m.describe(node.input(slot)), shape, packed ? "bytes" : "floats");
    tensor = stored.reshaped(shape);
    return Outcome::ok();
  };
  const int64_t blocks = weight.blocks();
  GRAFT_TRY(read(nbits::kCodes, true, {weight.rows, blocks, weight.block_size * weight.bits / 8},
                 weight.codes));
  GRAFT_TRY(read(nbits::kScales, false, {weight.rows, blocks}, weight.scales));
  if (!node.input(nbits::kZeroPoints)) return Outcome::ok();
  const bool packed = m.dtype(node.input(nbits::kZeroPoints)) == DType::uint8;
  return read(nbits::kZeroPoints, packed,
              {weight.rows, packed ? (blocks * weight.bits + 7) / 8 : blocks},
              weight.zero_points.emplace(weight.scales));
}

}  // namespace graft::surgeons
