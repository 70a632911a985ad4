#include "surgeons/lowering/rotation_builder.h"
#include "surgeons/lowering/sizes.h"

namespace graft {
namespace lowering {
namespace {

using namespace build;

// The tables alone then say how much of a head is rotated.
Outcome prove_tables_fit(Match& m, Edit& edit, const Value* cos, int64_t heads) {
  const Node& node = m.root();
  std::optional<int64_t> width = node.int_or("rotary_embedding_dim", 0);
  if (width == 0) {
    width = static_size(edit, node.input(0), -1);
    if (width && heads > 0) *width /= heads;
  }
  const std::optional<int64_t> half = static_size(edit, cos, -1);
  if (!width || !half || *width == 2 * *half) return Outcome::ok();
  return m.decline("shape-mismatch", "{} rotates {} channels, which {} does not hold half of", node,
                   *width, m.describe(cos));
}

Rotation rotation_of(const Node& node, const Value* cos, const Value* sin, const Value* positions) {
  return {cos, sin, positions, node.int_or("interleaved", 0) != 0,
          node.int_or("rotary_embedding_dim", 0) != 0};
}

// Without the attribute, a head is as wide as the tables say.
Outcome read_runtime_heads(Match& m, Edit& edit, int64_t& heads) {
  const Node& node = m.root();
  if (node.int_or("num_heads", 0) != 0 || node.int_or("rotary_embedding_dim", 0) != 0)
    return read_count(m, "num_heads", heads);
  const int64_t width = static_size(edit, node.input(0), -1).value_or(0);
  const int64_t half = static_size(edit, node.input(2), -1).value_or(0);
  heads = half > 0 && width % (2 * half) == 0 ? width / (2 * half) : 0;
  return Outcome::ok();
}

// For a number of heads that only the run will tell.
const Value* rotate_any_heads(Edit& edit, const Value* x, const Rotation& rotation,
                              Vocabulary vocabulary) {
  const Value* depth = fold(edit, "Mul", {size_of(edit, rotation.cos, -1), edit.ints({2})});
  const Value* by_head = edit.op("Reshape", {x, join_sizes(edit, {edit.ints({0, 0, -1}), depth})});
  const Value* rotated =
      rotate(edit, transpose(edit, by_head, {0, 2, 1, 3}), 0, rotation, vocabulary);
  return reshape(edit, transpose(edit, rotated, {0, 2, 1, 3}), {0, 0, -1});
}

}  // namespace

Outcome read_standard_rotation(Match& m, Edit& edit, Rotation& rotation, int64_t& heads) {
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"interleaved", "num_heads", "rotary_embedding_dim"}));
  GRAFT_TRY(prove_inputs(m, {0, 1, 2}, 4));
  size_t rank = 0;
  GRAFT_TRY(read_rank(m, node.input(0), {3, 4}, rank));
  if (rank == 3) GRAFT_TRY(read_count(m, "num_heads", heads));
  GRAFT_TRY(prove_tables_fit(m, edit, node.input(1), heads));
  rotation = rotation_of(node, node.input(1), node.input(2), node.input(3));
  return Outcome::ok();
}

Outcome standard_rotation(Match& m, Edit& edit) {
  Rotation rotation{};
  int64_t heads = 0;
  GRAFT_TRY(read_standard_rotation(m, edit, rotation, heads));
  return replace_outputs(
      m, edit, {rotate(edit, m.root().input(0), heads, rotation, Vocabulary::primitives)});
}

Rewrite runtime_rotary_embedding(Vocabulary vocabulary) {
  return [=](Match& m, Edit& edit) -> Outcome {
    const Node& node = m.root();
    // No kernel applies `scale`.
    GRAFT_TRY(m.prove_attributes_among(
        node, {"interleaved", "num_heads", "rotary_embedding_dim", "scale", "is_packed_batching"}));
    GRAFT_TRY(prove_inputs(m, {0, 1, 2, 3}, 4));
    const Value* x = node.input(0);
    const Value* positions = node.input(1);
    size_t rank = 0, positions_rank = 0;
    int64_t heads = 0;
    GRAFT_TRY(read_rank(m, x, {3, 4}, rank));
    GRAFT_TRY(read_rank(m, positions, {0, 1, 2}, positions_rank));
    if (rank == 3) GRAFT_TRY(read_runtime_heads(m, edit, heads));
    GRAFT_TRY(prove_tables_fit(m, edit, rank == 3 && heads == 0 ? nullptr : node.input(2), heads));

    // A single position is that of the first token of every row.
    if (positions_rank < 2) {
      const Value* row = edit.op("Add", {count_up(edit, size_of(edit, x, -2)), positions});
      positions = edit.op("Expand", {row, join_sizes(edit, {size_of(edit, x, 0), edit.ints({1})})});
    }
    // The standard kernel refuses more tokens than the tables have rows, which a packed batch may
    // have.
    const Vocabulary usable =
        node.int_or("is_packed_batching", 0) != 0 ? Vocabulary::primitives : vocabulary;
    const Rotation rotation = rotation_of(node, node.input(2), node.input(3), positions);
    return replace_outputs(m, edit,
                           {rank == 3 && heads == 0 ? rotate_any_heads(edit, x, rotation, usable)
                                                    : rotate(edit, x, heads, rotation, usable)});
  };
}

}  // namespace lowering

namespace surgeons {

using namespace lowering;

Surgeon decompose_onnx_rotary_embedding() {
  return {.name = "DecomposeOnnxRotaryEmbedding",
          .summary = "Spells out the standard RotaryEmbedding in slices and arithmetic.",
          .declines = {"malformed", "shape-mismatch", "unproven"},
          .run = lowering_each({{"RotaryEmbedding", standard_rotation}})};
}

Surgeon decompose_rotary_embedding() {
  return {.name = "DecomposeRotaryEmbedding",
          .summary = "Spells out ONNX Runtime's RotaryEmbedding in gathers and arithmetic.",
          .declines = {"malformed", "shape-mismatch", "unproven"},
          .run = lowering_each(
              {{ms("RotaryEmbedding"), runtime_rotary_embedding(Vocabulary::primitives)}})};
}

}  // namespace surgeons
}  // namespace graft
