// Surgeons that store the weight of a MatMulNBits in another way, and keep its numbers.
#include <algorithm>

#include "graft/recipes.h"
#include "recognition/nbits.h"
#include "rewrite/interface.h"
#include "tensor/numbers.h"
#include "tensor/recipe.h"

namespace graft::surgeons {
namespace {

// A byte in which every code is `code`.
uint8_t repeated(int code, int64_t bits) {
  return static_cast<uint8_t>(code * (255 / ((1 << bits) - 1)));
}

bool has_packed_zeros(const NBitsWeight& weight) {
  return weight.zero_points && weight.zero_points->dtype() == DType::uint8;
}

// For each row, a byte that repeats its zero point.
Tensor zero_bytes(const NBitsWeight& weight) {
  const int64_t bits = weight.bits;
  const Ints column = {weight.rows, 1};
  if (!has_packed_zeros(weight))
    return filled_with_byte(DType::uint8, column, repeated(1 << (bits - 1), bits));
  const auto compute = [=](const recipes::Pass::Blocks& rows) {
    for (int64_t row = 0; row < rows.count; ++row)
      rows.result<uint8_t>(0)[row] = repeated(code_at({rows.sources[0] + row, 1}, 0, bits), bits);
  };
  return recipes::results_of({text("first code of {} bits, repeated", bits),
                              {{*weight.zero_points}},
                              {{DType::uint8, column}},
                              compute})[0];
}

// Each row is filled up to a whole block with its zero point.
Tensor padded_codes(const NBitsWeight& weight, const Tensor& zeros, int64_t block_size) {
  const int64_t blocks = (weight.depth + block_size - 1) / block_size;
  const int64_t block_bytes = block_size * weight.bits / 8;
  const int64_t old_row = weight.codes.size() / weight.rows, new_row = blocks * block_bytes;
  const int64_t whole = weight.depth * weight.bits / 8;
  const int real_bits = (1 << (weight.depth * weight.bits % 8)) - 1;
  const auto compute = [=](const recipes::Pass::Blocks& rows) {
    for (int64_t row = 0; row < rows.count; ++row) {
      const uint8_t* in = rows.source<uint8_t>(0) + row * old_row;
      const uint8_t zero = rows.source<uint8_t>(1)[row];
      uint8_t* out = rows.result<uint8_t>(0) + row * new_row;
      std::fill(std::copy_n(in, whole, out), out + new_row, zero);
      if (real_bits != 0)
        out[whole] = static_cast<uint8_t>((in[whole] & real_bits) | (zero & ~real_bits));
    }
  };
  return recipes::results_of({text("reblocked {} {}", weight.depth, weight.bits),
                              {{weight.codes, old_row}, {zeros}},
                              {{DType::uint8, {weight.rows, blocks, block_bytes}, new_row}},
                              compute})[0];
}

Outcome reblock(Match& m, Edit& edit, int64_t block_size) {
  const Node& old = m.root();
  if (old.input(nbits::kGroupIndex)) return m.decline("has-g_idx", "it has a g_idx");
  if (old.int_or("block_size", 0) < old.int_or("K", 0))
    return m.decline("has-blocks", "only a single-block weight can be split");
  NBitsWeight weight;
  GRAFT_TRY(read_nbits_weight(m.analysis(), old, weight));

  const int64_t blocks = (weight.depth + block_size - 1) / block_size;
  const Tensor zeros = zero_bytes(weight);
  Inputs inputs = old.inputs();
  const auto store = [&](size_t slot, const Tensor& tensor) {
    inputs[slot] = edit.constant(tensor, old.input(slot)->name + "_reblocked");
  };
  const auto columns = [&](const Tensor& column, int64_t count) {
    return recipes::broadcast(column, {weight.rows, count});
  };
  store(nbits::kCodes, padded_codes(weight, zeros, block_size));
  store(nbits::kScales, columns(weight.scales, blocks));
  if (weight.zero_points)
    store(nbits::kZeroPoints, has_packed_zeros(weight)
                                  ? columns(zeros, (blocks * weight.bits + 7) / 8)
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
          .summary =
              "Removes the g_idx input of MatMulNBits where it gives the default order, so that "
              "the runtime can use its fast kernels.",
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
