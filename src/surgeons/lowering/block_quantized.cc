// The weights of MatMulNBits, GatherBlockQuantized and QMoE. They stay quantized, and are never
// read here.
#include <algorithm>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "recognition/nbits.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/packed_bits.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

constexpr int64_t kBlockedDequantizeSince = 21;
constexpr int64_t kNibblesSinceIrVersion = 10;

int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// A matrix whose rows are cut into blocks, each with a scale and a zero point.
struct Quantized {
  const Value* codes;
  const Value* scales;
  const Value* zero_points;
  DType dtype = {};
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t bits = 0;
  int64_t block_size = 0;

  int64_t blocks() const { return ceil_div(columns, block_size); }
  int64_t per_byte() const { return 8 / bits; }
  int64_t default_zero_point() const { return int64_t{1} << (bits - 1); }
};

// The first `count` codes of each row of bytes, as floats. By way of int32, which all runtimes
// divide and cast rightly, and without Mod, which some compute in floats.
const Value* unpack(Edit& edit, const Value* bytes, const Quantized& q, int64_t count) {
  bytes = cast(edit, bytes, DType::int32);
  if (q.bits == 8) return cast(edit, bytes, q.dtype);
  Ints places;
  for (int64_t shift = 0; shift < 8; shift += q.bits) places.push_back(int64_t{1} << shift);
  const Value* shifted =
      edit.op("Div", {unsqueeze(edit, bytes, {2}),
                      edit.constant(Tensor::from_ints(DType::int32, {q.per_byte()}, places))});
  const Value* base = edit.scalar(DType::int32, static_cast<double>(places[1]));
  const Value* codes =
      edit.op("Sub", {shifted, edit.op("Mul", {edit.op("Div", {shifted, base}), base})});
  const int64_t stored = ceil_div(count, q.per_byte()) * q.per_byte();
  codes = reshape(edit, cast(edit, codes, q.dtype), {0, stored});
  return stored == count ? codes : slice(edit, codes, 1, 0, count);
}

// The inputs of `q` are matrices of any number of rows. `groups` may name each column's block.
const Value* dequantize_by_arithmetic(Edit& edit, const Quantized& q, int64_t stored_columns,
                                      const Value* groups) {
  const Value* codes = unpack(edit, q.codes, q, stored_columns);
  const bool in_blocks = !groups && stored_columns == q.blocks() * q.block_size;
  const auto trimmed = [&](const Value* x) {
    return stored_columns == q.columns ? x : slice(edit, x, 1, 0, q.columns);
  };
  if (!in_blocks && !groups)
    groups = edit.op("Div", {count_up(edit, edit.ints({q.columns})), edit.ints({q.block_size})});
  const auto spread = [&](const Value* by_block) {
    return in_blocks ? unsqueeze(edit, by_block, {2})
                     : edit.op("Gather", {by_block, groups}, {{"axis", int64_t{1}}});
  };
  codes = in_blocks ? reshape(edit, codes, {0, q.blocks(), q.block_size}) : trimmed(codes);

  const Value* zero = q.zero_points;
  if (edit.analysis().dtype(zero) == DType::uint8) zero = unpack(edit, zero, q, q.blocks());
  zero = zero ? spread(cast(edit, zero, q.dtype))
              : edit.scalar(q.dtype, static_cast<double>(q.default_zero_point()));
  const Value* weights = edit.op("Mul", {edit.op("Sub", {codes, zero}), spread(q.scales)});
  return in_blocks ? trimmed(reshape(edit, weights, {0, stored_columns})) : weights;
}

// The bytes of a constant as uint4. Null if it is none, or if the bytes would be stored twice.
const Value* as_nibbles(Match& m, Edit& edit, const Value* bytes, int64_t rows, int64_t columns) {
  const bool is_stored = !bytes->producer() || produced_by(bytes, "Constant");
  const auto is_alike = [&](const Use& use) { return use.node->op() == m.root().op(); };
  if (!is_stored || !m.constant(bytes) || !std::ranges::all_of(bytes->uses(), is_alike))
    return nullptr;
  return edit.constant(nibble_matrix(*m.constant(bytes), rows, columns), bytes->name + "_uint4");
}

// `q` has the inputs of `stored` as matrices. Null if DequantizeLinear cannot take them.
const Value* dequantize_linear(Match& m, Edit& edit, const Quantized& stored, Quantized q) {
  if (m.opset() < kBlockedDequantizeSince || q.bits == 2 ||
      (q.zero_points && m.dtype(q.zero_points) != DType::uint8))
    return nullptr;
  const int64_t stored_columns = q.blocks() * q.block_size;
  if (q.bits == 4) {
    q.codes = as_nibbles(m, edit, stored.codes, q.rows, stored_columns);
    if (q.zero_points) q.zero_points = as_nibbles(m, edit, stored.zero_points, q.rows, q.blocks());
    if (!q.codes || (stored.zero_points && !q.zero_points) ||
        edit.graph().model().ir_version < kNibblesSinceIrVersion)
      return nullptr;
  }
  if (!q.zero_points)
    q.zero_points = edit.constant(filled_with(m.dtype(q.codes), {q.rows, q.blocks()},
                                              static_cast<uint8_t>(q.default_zero_point())),
                                  "zero_points");
  const Value* weights = edit.op("DequantizeLinear", {q.codes, q.scales, q.zero_points},
                                 {{"axis", int64_t{1}}, {"block_size", q.block_size}});
  return stored_columns == q.columns ? weights : slice(edit, weights, 1, 0, q.columns);
}

Outcome read_packing(Match& m, Quantized& q, std::string_view bits = "bits") {
  const Node& node = m.root();
  q.bits = node.int_or(bits, 4);
  GRAFT_TRY(m.prove_dtype(q.codes, {DType::uint8}));
  if (q.zero_points)
    GRAFT_TRY(m.prove_dtype(q.zero_points, {DType::uint8, q.dtype, DType::float32}));
  if ((q.bits == 2 || q.bits == 4 || q.bits == 8) && q.block_size % q.per_byte() == 0)
    return Outcome::ok();
  return m.decline("malformed", "{} cannot have blocks of {} codes of {} bits", node, q.block_size,
                   q.bits);
}

// Reshapes `value` to that many columns, which a known shape must allow.
Outcome make_matrix(Match& m, Edit& edit, const Value*& value, int64_t rows, int64_t columns) {
  if (const Shape* shape = m.shape(value);
      shape && equal(product(*shape), rows * columns) == Truth::no)
    return m.decline("shape-mismatch", "{} needs {} rows of {} elements in {}", m.root(), rows,
                     columns, m.describe(value));
  value = with_shape(edit, value, {rows, columns});
  return Outcome::ok();
}

Outcome make_matrices(Match& m, Edit& edit, Quantized& q) {
  const int64_t stored_columns = q.blocks() * q.block_size;
  GRAFT_TRY(make_matrix(m, edit, q.codes, q.rows, stored_columns / q.per_byte()));
  GRAFT_TRY(make_matrix(m, edit, q.scales, q.rows, q.blocks()));
  if (q.zero_points) {
    const int64_t packing = m.dtype(q.zero_points) == DType::uint8 ? q.per_byte() : 1;
    GRAFT_TRY(make_matrix(m, edit, q.zero_points, q.rows, ceil_div(q.blocks(), packing)));
  }
  return Outcome::ok();
}

}  // namespace

Outcome matmul_nbits(Match& m, Edit& edit) {
  using enum nbits::Slot;
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(
      node, {"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"}));
  GRAFT_TRY(prove_unset(m, {"weight_prepacked"}));
  GRAFT_TRY(prove_inputs(m, {kInput, kCodes, kScales}, kBias + 1));
  Quantized stored{node.input(kCodes), node.input(kScales), node.input(kZeroPoints)};
  GRAFT_TRY(read_float_type(m, {kInput, kScales}, stored.dtype));
  GRAFT_TRY(read_count(m, "N", stored.rows));
  GRAFT_TRY(read_count(m, "K", stored.columns));
  GRAFT_TRY(read_count(m, "block_size", stored.block_size));
  GRAFT_TRY(read_packing(m, stored));

  Quantized q = stored;
  GRAFT_TRY(make_matrices(m, edit, q));
  const Value* groups = node.input(kGroupIndex);
  if (groups && static_size(edit, groups, 0) != q.columns)
    groups = slice(edit, groups, 0, 0, q.columns);

  if (groups && m.dtype(q.zero_points) == DType::uint8)
    edit.note_limit("zero-points-with-groups",
                    "packed zero points are applied as MatMulNBits defines them; ONNX Runtime's "
                    "CPU kernel ignores them if there is a g_idx, and so computed something else");

  // Level 1 asks for float32, and higher ones let the kernel round its activations.
  if (const int64_t level = node.int_or("accuracy_level", 0); level != 0)
    edit.remark({level == 1 ? Fidelity::exact : Fidelity::approximate, "accuracy-level",
                 text("accuracy_level={} is dropped, so the product is computed in {}", level,
                      stored.dtype)});

  const Value* weights = groups ? nullptr : dequantize_linear(m, edit, stored, q);
  if (!weights) weights = dequantize_by_arithmetic(edit, q, q.blocks() * q.block_size, groups);
  const Value* y = edit.op("MatMul", {node.input(kInput), transpose(edit, weights, {1, 0})});
  return replace_outputs(m, edit, {node.input(kBias) ? edit.op("Add", {y, node.input(kBias)}) : y});
}

Outcome gather_block_quantized(Match& m, Edit& edit) {
  enum Slot : uint8_t { kCodes, kIndices, kScales, kZeroPoints, kSlotCount };
  const Node& node = m.root();
  GRAFT_TRY(m.prove_attributes_among(node, {"bits", "block_size", "gather_axis", "quantize_axis"}));
  GRAFT_TRY(prove_inputs(m, {kCodes, kIndices, kScales}, kSlotCount));
  Quantized q{node.input(kCodes), node.input(kScales), node.input(kZeroPoints)};
  q.block_size = 128;
  if (node.attribute("block_size")) GRAFT_TRY(read_count(m, "block_size", q.block_size));
  GRAFT_TRY(read_float_type(m, {kScales}, q.dtype));
  GRAFT_TRY(read_packing(m, q));
  GRAFT_TRY(m.prove_shape(q.codes, "[_, _]"));
  const std::optional<int64_t> bytes = static_size(edit, q.codes, 1);
  if (normalize_axis(node.int_or("gather_axis", 0), 2) != 0 ||
      normalize_axis(node.int_or("quantize_axis", 1), 2) != 1 || !bytes)
    return m.decline("shape-mismatch", "{} must pick rows of a known length, quantized along it",
                     node);
  q.columns = *bytes * q.per_byte();

  // Only the rows that are asked for are dequantized.
  const Value* indices = node.input(kIndices);
  const Value* rows = reshape(edit, indices, {-1});
  for (const Value** part : {&q.codes, &q.scales, &q.zero_points})
    if (*part) *part = edit.op("Gather", {*part, rows});
  const Value* picked = dequantize_by_arithmetic(edit, q, q.columns, nullptr);
  const Value* sizes = join_sizes(edit, {edit.op("Shape", {indices}), edit.ints({q.columns})});
  return replace_outputs(m, edit, {edit.op("Reshape", {picked, sizes})});
}

Outcome dequantize_experts(Match& m, Edit& edit, const ExpertSlots& slots, const Ints& shape,
                           const Value*& weights) {
  const Node& node = m.root();
  Quantized stored{node.input(slots.weights), node.input(slots.scales),
                   node.input(slots.zero_points)};
  if (!stored.scales) return m.decline("malformed", "{} lacks input {}", node, slots.scales);
  size_t rank = 0;
  GRAFT_TRY(read_rank(m, stored.scales, {2, 3}, rank));
  GRAFT_TRY(read_float_type(m, {slots.scales}, stored.dtype));
  stored.rows = shape[0] * shape[1];
  stored.block_size = stored.columns = shape[2];
  if (rank == 3) GRAFT_TRY(read_count(m, "block_size", stored.block_size));
  if (stored.columns % stored.block_size != 0)
    return m.decline("malformed", "the rows of {} are not whole blocks", stored.codes);
  GRAFT_TRY(read_packing(m, stored, "expert_weight_bits"));

  Quantized q = stored;
  // With one scale for a row, the zero points of an expert's rows are packed together.
  if (rank == 2 && m.dtype(q.zero_points) == DType::uint8) {
    GRAFT_TRY(make_matrix(m, edit, q.zero_points, shape[0], ceil_div(shape[1], q.per_byte())));
    q.zero_points = unpack(edit, q.zero_points, q, shape[1]);
  }
  GRAFT_TRY(make_matrices(m, edit, q));
  weights = dequantize_linear(m, edit, stored, q);
  if (!weights) weights = dequantize_by_arithmetic(edit, q, q.columns, nullptr);
  weights = reshape(edit, weights, shape);
  return Outcome::ok();
}

}  // namespace graft::lowering
