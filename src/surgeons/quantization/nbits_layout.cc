// Surgeons that store the weight of a MatMulNBits in another way, and keep its numbers.
#include <algorithm>

#include "recognition/nbits.h"
#include "rewrite/interface.h"
#include "tensor/computed.h"
#include "tensor/numbers.h"

namespace graft::surgeons {
namespace {

// A byte in which every code is `code`.
char repeated(int code, int64_t bits) {
  return static_cast<char>(code * (255 / ((1 << bits) - 1)));
}

// For each row, a byte that repeats its zero point.
std::string zero_bytes(const NBitsWeight& weight) {
  std::string bytes(static_cast<size_t>(weight.rows),
                    repeated(1 << (weight.bits - 1), weight.bits));
  if (!weight.zero_points || weight.zero_points->dtype() != DType::uint8) return bytes;
  bytes = weight.zero_points->bytes();
  for (char& byte : bytes) byte = repeated(code_at({&byte, 1}, 0, weight.bits), weight.bits);
  return bytes;
}

// Each row is filled up to a whole block with its zero point.
Tensor padded_codes(const NBitsWeight& weight, const std::string& zeros, int64_t block_size) {
  const int64_t blocks = (weight.depth + block_size - 1) / block_size;
  const int64_t block_bytes = block_size * weight.bits / 8;
  const auto compute = [=](int64_t first, int64_t count) {
    const std::string source = weight.codes.sliced(0, first, count).bytes();
    const size_t stride = source.size() / static_cast<size_t>(count);
    const auto whole = static_cast<size_t>(weight.depth * weight.bits / 8);
    const int real_bits = (1 << (weight.depth * weight.bits % 8)) - 1;
    std::string result;
    for (size_t row = 0; row < static_cast<size_t>(count); ++row) {
      const char zero = zeros[static_cast<size_t>(first) + row];
      result.append(source, row * stride, whole);
      if (real_bits != 0)
        result +=
            static_cast<char>((source[row * stride + whole] & real_bits) | (zero & ~real_bits));
      result.resize((row + 1) * static_cast<size_t>(blocks * block_bytes), zero);
    }
    return result;
  };
  return computed(DType::uint8, {weight.rows, blocks, block_bytes}, blocks * block_bytes,
                  text("reblocked {} {}", weight.depth, weight.bits),
                  {weight.codes, weight.zero_points.value_or(weight.codes)}, compute);
}

Outcome reblock(Match& m, Edit& edit, int64_t block_size) {
  const Node& old = m.root();
  if (old.input(nbits::kGroupIndex)) return m.decline("has-g_idx", "it has a g_idx");
  if (old.int_or("block_size", 0) < old.int_or("K", 0))
    return m.decline("has-blocks", "only a single-block weight can be split");
  NBitsWeight weight;
  GRAFT_TRY(read_nbits_weight(m.analysis(), old, weight));

  const int64_t blocks = (weight.depth + block_size - 1) / block_size;
  const std::string zeros = zero_bytes(weight);
  Inputs inputs = old.inputs();
  const auto store = [&](size_t slot, const Tensor& tensor) {
    inputs[slot] = edit.constant(tensor, old.input(slot)->name + "_reblocked");
  };
  const auto columns = [](const Tensor& column, int64_t count) {
    return Tensor::concat(std::vector(static_cast<size_t>(count), column), 1);
  };
  store(nbits::kCodes, padded_codes(weight, zeros, block_size));
  store(nbits::kScales, columns(weight.scales, blocks));
  if (weight.zero_points)
    store(nbits::kZeroPoints,
          weight.zero_points->dtype() == DType::uint8
              ? columns(Tensor::from_bytes(DType::uint8, {weight.rows, 1}, zeros),
                        (blocks * weight.bits + 7) / 8)
              : columns(*weight.zero_points, blocks));
  return edit.replace(old, edit.copy_of(old, inputs, {{"block_size", block_size}}));
}

void reblock_named(Rewriter& rewriter) {
  const int64_t block_size = rewriter.options().get<int64_t>("block_size");
  for (const std::string& name : rewriter.options().get<std::vector<std::string>>("node_names")) {
    const Node* node = find_node(rewriter.model().graph(), name);
    if (!node || !node->is(nbits::kOp))
      throw Error(text("the model has no MatMulNBits named {}", quote(name)));
    if (node->int_or("block_size", 0) != block_size)
      rewrite_or_fail(rewriter, *node,
                      [&](Match& m, Edit& edit) { return reblock(m, edit, block_size); });
  }
}

}  // namespace

Surgeon remove_gidx_from_matmul_nbits() {
  Pattern p;
  const Var groups = p.value("g_idx");
  p.root(nbits::kOp, {p.value("x"), p.value("codes"), p.value("scales"), maybe(p.value("zeros")),
                      groups, rest});

  auto rewrite = [=](Match& m, Edit& edit) -> Outcome {
    const Node& old = m.root();
    GRAFT_TRY(m.prove_constant(groups));
    GRAFT_TRY(m.prove_dtype(groups, {DType::int32}));
    // Rising is not enough: groups of other sizes rise too.
    const Ints blocks = m.constant(groups)->ints();
    const int64_t block_size = std::max<int64_t>(old.int_or("block_size", 0), 1);
    for (int64_t row = 0; row < std::min(std::ssize(blocks), old.int_or("K", INT64_MAX)); ++row)
      if (const int64_t block = blocks[static_cast<size_t>(row)]; block != row / block_size)
        return m.decline("reordered", "{} puts row {} in block {}, and without it that would be {}",
                         m[groups], row, block, row / block_size);
    Inputs inputs = old.inputs();
    inputs[nbits::kGroupIndex] = nullptr;
    return edit.replace(old, edit.copy_of(old, inputs));
  };

  return {.name = "RemoveGidxFromMatMulNBits",
          .summary = "Drops a g_idx that only restates the blocks, and so bars the fast kernels.",
          .declines = {"not-constant", "reordered"},
          .rules = {{std::move(p), rewrite}}};
}

Surgeon reblock_matmul_nbits() {
  const auto validate = [](const OptionValue& value) {
    if (!nbits::is_block_size(std::get<int64_t>(value)))
      throw UsageError("it must be a power of two, and at least 16");
  };
  return {
      .name = "ReblockMatMulNBits",
      .summary =
          "Splits MatMulNBits weights that have one block for each row into smaller blocks, "
          "without loss.",
      .options = {{"node_names", OptionType::strings, "", "The nodes.", {}, true},
                  {"block_size", OptionType::integer, "128", "The new size.", {}, false, validate}},
      .run = reblock_named};
}

}  // namespace graft::surgeons
