#include "surgeons/attention/packed_attention.h"

#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

// The cells of a grid with a row for each sequence: the occupied ones, then the empty ones.
const Value* token_offsets(Edit& edit, const Value* boundaries) {
  const Value* bounds = build::cast(edit, boundaries, DType::int64);
  const Value* lengths = edit.op(
      "Sub", {build::slice(edit, bounds, 0, 1, INT64_MAX), build::slice(edit, bounds, 0, 0, -1)});
  const Value* columns = edit.op(
      "Range", {edit.scalar(DType::int64, 0), build::reduce(edit, "ReduceMax", lengths, {0}, false),
                edit.scalar(DType::int64, 1)});
  const Value* grid = edit.op("Less", {columns, build::unsqueeze(edit, lengths, {1})});
  const Value* occupied = build::reshape(edit, grid, {-1});
  const Value* cells = build::concat(
      edit, {edit.op("NonZero", {occupied}), edit.op("NonZero", {edit.op("Not", {occupied})})}, 1);
  return build::cast(edit, edit.op("Reshape", {cells, edit.op("Shape", {grid})}), DType::int32);
}

}  // namespace

void assume_ordered_boundaries(Edit& edit) {
  edit.assume("sequence-boundaries",
              "the sequence boundaries start at 0, never decrease and end at the token count");
}

const Value* packed_attention(Edit& edit, const Inputs& operands, const Value* boundaries,
                              Attributes attributes) {
  return edit.op(ms("PackedMultiHeadAttention"),
                 {operands[0], operands[1], operands[2], nullptr, token_offsets(edit, boundaries),
                  build::cast(edit, boundaries, DType::int32)},
                 std::move(attributes));
}

const Value* as_token_rows(Edit& edit, const Value* x) {
  return build::reshape(edit, build::transpose(edit, build::squeeze(edit, x, {0}), {1, 0, 2}),
                        {0, -1});
}

}  // namespace graft::surgeons
