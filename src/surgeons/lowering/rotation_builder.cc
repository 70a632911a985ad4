#include "surgeons/lowering/rotation_builder.h"

#include "surgeons/lowering/attention_builder.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

constexpr int64_t kRotaryEmbeddingSince = 23;

// `x` has rank 4, with its heads along `head_axis`.
const Value* spell_out_rotation(Edit& edit, const Value* x, int64_t head_axis, const Rotation& r) {
  const auto rows_of = [&](const Value* table) {
    return unsqueeze(edit, r.positions ? edit.op("Gather", {table, r.positions}) : table,
                     {head_axis});
  };
  const auto channels = [&](const Value* first, const Value* end, const Value* step = nullptr) {
    return edit.op("Slice", {x, first, end, edit.ints({3}), step});
  };
  const Value* zero = edit.ints({0});
  const Value* two = edit.ints({2});
  const Value* half = size_of(edit, r.cos, -1);
  const Value* width = fold(edit, "Mul", {half, two});
  const Value* real = r.interleaved ? channels(zero, width, two) : channels(zero, half);
  const Value* imaginary =
      r.interleaved ? channels(edit.ints({1}), width, two) : channels(half, width);

  const Value* cos = rows_of(r.cos);
  const Value* sin = rows_of(r.sin);
  Inputs parts = {edit.op("Sub", {edit.op("Mul", {real, cos}), edit.op("Mul", {imaginary, sin})}),
                  edit.op("Add", {edit.op("Mul", {imaginary, cos}), edit.op("Mul", {real, sin})})};
  if (r.interleaved) {
    const Value* pairs =
        concat(edit, {unsqueeze(edit, parts[0], {4}), unsqueeze(edit, parts[1], {4})}, 4);
    parts = {edit.op("Reshape", {pairs, join_sizes(edit, {edit.ints({0, 0, 0}), width})})};
  }
  if (r.partial) parts.push_back(channels(width, edit.ints({INT64_MAX})));
  return concat(edit, parts, 3);
}

}  // namespace

const Value* rotate(Edit& edit, const Value* x, int64_t heads, const Rotation& rotation,
                    Vocabulary vocabulary) {
  const Value* by_head = heads > 0 ? expose_heads(edit, x, heads) : x;
  const std::optional<int64_t> half = static_size(edit, rotation.cos, -1);
  Rotation r = rotation;
  if (half && static_size(edit, by_head, 3) == 2 * *half) r.partial = false;

  // The operator must be told a partial width.
  if (vocabulary == Vocabulary::primitives || edit.opset() < kRotaryEmbeddingSince ||
      (r.partial && !half))
    return heads > 0 ? hide_heads(edit, spell_out_rotation(edit, by_head, 2, r))
                     : spell_out_rotation(edit, x, 1, r);
  Attributes attributes;
  if (r.interleaved) attributes.push_back({"interleaved", int64_t{1}});
  if (heads > 0) attributes.push_back({"num_heads", heads});
  if (r.partial) attributes.push_back({"rotary_embedding_dim", 2 * half.value_or(0)});
  return edit.op("RotaryEmbedding", {x, r.cos, r.sin, r.positions}, std::move(attributes));
}

}  // namespace graft::lowering
