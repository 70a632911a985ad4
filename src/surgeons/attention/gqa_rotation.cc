#include "surgeons/attention/gqa_rotation.h"

#include "graft/text.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"
#include "recognition/pointwise.h"
#include "recognition/rotary_op.h"
#include "surgeons/attention/angle_tables.h"

namespace graft::surgeons {
namespace {

// The kernel's step for a head and for the part of it that turns.
constexpr int64_t kRotaryStep = 16;

struct Tables {
  const Value* cos;
  const Value* sin;
};

std::optional<Tables> stored_tables(Analysis& analysis, const Node& rotation,
                                    const Node* key_rotation, const HeadSizes& sizes,
                                    CachePlaces& places) {
  const std::optional<TableRotation> query = read_table_rotation(analysis, rotation, sizes.size);
  std::optional<TableRotation> key =
      key_rotation ? read_table_rotation(analysis, *key_rotation, sizes.size) : query;
  if (!query || !key) return std::nullopt;
  key->input = query->input;
  const Shape tokens = {sizes.batch, sizes.tokens};
  if (*key != *query || analysis.type(query->positions).shape != tokens ||
      !places.holds_place({query->positions, places.token()}))
    return std::nullopt;
  return Tables{query->cos, query->sin};
}

// Where the operator finds the cosine, or with `side` 1 the sine, of a token's pair.
std::optional<Element> angle_read_by(Analysis& analysis, const Node& rotation, size_t side,
                                     const Shape& sizes, const Shape& index) {
  const bool is_standard = rotation.op().domain.empty();
  const Value* angles = rotation.input((is_standard ? 1 : 2) + side);
  const Value* rows = rotation.input(is_standard ? 3 : 1);
  const Shape* shape = analysis.shape(angles);
  if (!shape || analysis.dtype(angles) != analysis.dtype(rotation.input(0))) return std::nullopt;
  if (!rows) return *shape == sizes ? std::optional(Element{angles, index}) : std::nullopt;
  if (shape->size() != 2 || shape->back() != sizes[2] ||
      analysis.type(rows).shape != Shape{sizes[0], sizes[1]})
    return std::nullopt;
  const std::optional<Scalar> row = Pointwise(analysis).evaluate({rows, {index[0], index[1]}});
  const Dim* number = row ? std::get_if<Dim>(&*row) : nullptr;
  if (!number || !proved_at_most(0, *number)) return std::nullopt;
  return Element{angles, {*number, index[2]}};
}

std::optional<Tables> built_tables(Edit& edit, const Node& rotation, const HeadSizes& sizes,
                                   int64_t pairs, const Value* keys, CachePlaces& places) {
  Analysis& analysis = edit.analysis();
  const Shape shape = {sizes.batch, sizes.tokens, pairs};
  const auto table = [&](size_t side) {
    const auto angle = angle_read_by(analysis, rotation, side, shape, free_index(shape));
    return angle ? tabulate(edit, *angle, pairs, keys, places) : nullptr;
  };
  const Tables tables{table(0), table(1)};
  const bool fit = tables.cos && tables.sin &&
                   analysis.type(tables.cos).shape == analysis.type(tables.sin).shape;
  return fit ? std::optional(tables) : std::nullopt;
}

}  // namespace

void take_in_rotation(Edit& edit, const Attention& attention, const RotationChoices& choices,
                      Inputs& inputs, Attributes& attributes) {
  Analysis& analysis = edit.analysis();
  const HeadSizes& sizes = attention.query.sizes;
  const auto rotation_of = [&](const Heads& heads) {
    return rotation_of_merged_heads(analysis, heads.value, heads.sizes.heads, heads.sizes.size);
  };
  const Node* query = rotation_of(attention.query);
  const Node* key = choices.has_keys ? rotation_of(attention.key) : nullptr;
  const int64_t partial = query ? query->int_or("rotary_embedding_dim", 0) : 0;
  const int64_t width = partial ? partial : sizes.size;

  std::optional<Tables> tables;
  CachePlaces places(analysis, attention, choices.assumes_positions);
  if (choices.is_possible && query && (key || !choices.has_keys) && sizes.size % kRotaryStep == 0 &&
      width > 0 && width % kRotaryStep == 0) {
    tables = stored_tables(analysis, *query, key, sizes, places);
    if (!tables && choices.builds_tables && (!key || rotate_alike(*query, *key)))
      tables = built_tables(edit, *query, sizes, width / 2, inputs[gqa::kTotalLength], places);
  }
  attributes.push_back({"do_rotary", int64_t{tables.has_value()}});
  if (!tables) return;

  if (places.assumed())
    edit.assume("natural-positions",
                text("{} counts up from the number of past tokens; the kernel no longer reads it",
                     places.assumed()));
  inputs[gqa::kQuery] = query->input(0);
  if (key) inputs[gqa::kKey] = key->input(0);
  inputs[gqa::kCos] = tables->cos;
  inputs[gqa::kSin] = tables->sin;
  attributes.push_back({"rotary_interleaved", int64_t{query->int_or("interleaved", 0) != 0}});
}

}  // namespace graft::surgeons
