#include <algorithm>
#include <array>
#include <numeric>

#include "graft/questions.h"
#include "graft/surgeon.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "ops/runtime_ops.h"
#include "recognition/elements.h"
#include "recognition/head_norm.h"
#include "recognition/projection.h"
#include "recognition/rotary_op.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

constexpr std::array kProjectedSlots = {gqa::kQuery, gqa::kKey, gqa::kValue};

// The tensor that the three are consecutive pieces of, if the model has one projection already.
const Value* common_source(Match& m, const Inputs& parts, const Ints& widths) {
  const Node* cut = parts[0]->producer();
  if (!cut || !(cut->is("Split") || cut->is("Slice"))) return nullptr;
  Shape whole = *m.shape(parts[0]);
  whole.back() = widths[0] + widths[1] + widths[2];
  if (m.type(cut->input(0)).shape != whole) return nullptr;
  int64_t offset = 0;
  for (size_t i = 0; i < widths.size(); offset += widths[i++]) {
    Shape index = free_index(*m.shape(parts[i]));
    const Element own{parts[i], index};
    index.back() = index.back() + offset;
    if (step_back(m.analysis(), own) != Element{cut->input(0), index}) return nullptr;
  }
  return cut->input(0);
}

// Whatever else reads a weight, such as the other branch of a merged decoder, keeps it in the file.
Outcome prove_weight_is_own(Match& m, const Projection& part) {
  const Node* reader = part.product;
  for (const Value* value = part.weight(); value; value = reader ? reader->input(0) : nullptr) {
    for (const Use& use : value->uses())
      if (use.node != reader && (is_sink(*use.node) || !is_unused(*use.node)))
        return m.decline("shared-weight", "{} has other uses, so it would be stored twice", value);
    reader = value->producer();
  }
  return Outcome::ok();
}

Outcome pack_plain(Match& m, Edit& edit, const std::vector<Projection>& parts, const Ints& widths,
                   const Value*& packed) {
  // Weights that are transposed in the graph are joined as they are stored, which is a plain copy.
  const bool transposed = std::ranges::all_of(parts, [&](const Projection& part) {
    const Node* turn = produced_by(part.weight(), "Transpose");
    return turn && m.analysis().of(*turn).permutation() == Ints{1, 0};
  });
  std::vector<Tensor> weights;
  for (size_t i = 0; i < widths.size(); ++i) {
    GRAFT_TRY(m.prove_constant(parts[i].weight()));
    GRAFT_TRY(m.prove_shape(parts[i].weight(), text("[K, {}]", widths[i])));
    GRAFT_TRY(m.prove_same_dtype(parts[i].weight(), parts[0].weight()));
    weights.push_back(
        *m.constant(transposed ? parts[i].weight()->producer()->input(0) : parts[i].weight()));
  }
  const Value* first = transposed ? parts[0].weight()->producer()->input(0) : parts[0].weight();
  const Value* weight =
      edit.constant(Tensor::concat(weights, transposed ? 0 : 1), first->name + ".qkv");
  packed = edit.op(
      "MatMul", {parts[0].input(), transposed ? build::transpose(edit, weight, {1, 0}) : weight});
  return Outcome::ok();
}

// Every input of MatMulNBits but the first has one run of bytes for each output column.
Outcome pack_quantized(Match& m, Edit& edit, const std::vector<Projection>& parts,
                       const Ints& widths, const Value*& packed) {
  constexpr size_t kGroupIndex = 4;
  constexpr size_t kBias = 5;
  const Node& first = *parts[0].product;
  const int64_t total = std::reduce(widths.begin(), widths.end());
  for (const Projection& part : parts) {
    GRAFT_TRY(m.prove_attributes_among(*part.product,
                                       {"K", "N", "bits", "block_size", "accuracy_level"}));
    for (const auto& [name, fallback] :
         {std::pair("K", 0), {"bits", 4}, {"block_size", 0}, {"accuracy_level", 0}})
      if (part.product->int_or(name, fallback) != first.int_or(name, fallback) ||
          part.product->input(kGroupIndex))
        return m.decline("mixed-projections", "{} and {} differ in {} or have group indices", first,
                         *part.product, name);
  }
  Inputs inputs = {first.input(0)};
  for (size_t slot = 1; slot <= kBias; ++slot) {
    std::vector<Tensor> pieces;
    for (size_t i = 0; i < widths.size(); ++i) {
      const Value* own = parts[i].product->input(slot);
      if (!own && !first.input(slot)) continue;
      if (own) GRAFT_TRY(m.prove_constant(own));
      const Tensor* tensor = m.constant(own);
      if (!own || !first.input(slot) || tensor->dtype() != m.dtype(first.input(slot)) ||
          bit_width(tensor->dtype()) % 8 != 0 || tensor->size() % widths[i] != 0 ||
          tensor->size() / widths[i] != m.constant(first.input(slot))->size() / widths[0])
        return m.decline("mixed-projections", "{} and {} differ in input {}", first,
                         *parts[i].product, slot);
      pieces.push_back(tensor->reshaped({tensor->size()}));
    }
    inputs.push_back(nullptr);
    if (pieces.empty()) continue;
    const Tensor joined = Tensor::concat(pieces, 0);
    Ints shape = m.constant(first.input(slot))->shape();
    if (shape.size() > 1 && shape[0] == widths[0]) {
      shape[0] = total;
    } else {
      shape = joined.shape();
    }
    inputs.back() = edit.constant(joined.reshaped(shape), first.input(slot)->name + ".qkv");
  }
  packed = edit.copy_of(first, inputs, {{"N", total}}).output();
  return Outcome::ok();
}

Outcome pack_projections(Match& m, Edit& edit, const Inputs& values, const Ints& widths,
                         const Value*& packed) {
  std::vector<Projection> parts(values.size());
  std::vector<Tensor> biases;
  const Value* named = nullptr;
  for (size_t i = 0; i < widths.size(); ++i) {
    const std::optional<Projection> part = read_projection(values[i]);
    if (!part)
      return m.decline("not-a-projection", "{} comes from {}, and not straight from a MatMul",
                       values[i],
                       values[i]->producer() ? to_string(*values[i]->producer()) : "outside");
    parts[i] = *part;
    if (part->input() != parts[0].input() || part->is_quantized() != parts[0].is_quantized())
      return m.decline("mixed-projections", "{} and {} are not one operator on one input",
                       *parts[0].product, *part->product);
    if (part->sum) GRAFT_TRY(m.prove_single_use(part->product->output()));
    GRAFT_TRY(m.prove_shape(part->product->output(), text("[_, _, {}]", widths[i])));
    if (part->bias) GRAFT_TRY(m.prove_constant(named = part->bias));
    if (part->bias) GRAFT_TRY(m.prove_shape(part->bias, text("[{}]", widths[i])));
    GRAFT_TRY(m.prove_same_dtype(part->bias ? part->bias : values[i], values[0]));
    biases.push_back(part->bias ? *m.constant(part->bias)
                                : Tensor::zeros(m.dtype(values[i]), {widths[i]}));
  }
  GRAFT_TRY(
      (parts[0].is_quantized() ? pack_quantized : pack_plain)(m, edit, parts, widths, packed));
  for (const Projection& part : parts) GRAFT_TRY(prove_weight_is_own(m, part));
  if (named)
    packed =
        edit.op("Add", {packed, edit.constant(Tensor::concat(biases, 0), named->name + ".qkv")});
  return Outcome::ok();
}

// The projection that `value` comes from, if on the way it is only normalized, rotated and moved.
const Value* projection_before(Analysis& analysis, const Value* value) {
  constexpr int kMostSteps = 12;
  for (int step = 0; step < kMostSteps && value && value->producer(); ++step) {
    if (read_projection(value)) return value;
    const Node& node = *value->producer();
    if (!norm_of_last_axis(analysis, value) && !has_trait(node.op(), Trait::moves_data) &&
        !is_float_cast(analysis, node) && !node.is("RotaryEmbedding") &&
        !node.is(ms("RotaryEmbedding")))
      break;
    value = node.input(0);
  }
  return nullptr;
}

std::pair<int64_t, int64_t> format_of(const Value* projection) {
  const Node& product = *read_projection(projection)->product;
  return {product.int_or("bits", 4), product.int_or("block_size", 0)};
}

// Those of the queries, keys and values, each once. Empty unless all three have one. Values are
// often given more bits than the queries, and then keep their own.
Inputs projections_of(Analysis& analysis, const Node& attention) {
  Inputs projections;
  for (const size_t slot : kProjectedSlots) {
    const Value* projection = projection_before(analysis, attention.input(slot));
    if (!projection) return {};
    if (projections.empty() || (std::ranges::count(projections, projection) == 0 &&
                                format_of(projection) == format_of(projections.front())))
      projections.push_back(projection);
  }
  return projections;
}

// Whether the kernel cannot be given the packed projection itself. Kernels that normalize want
// three inputs too.
bool needs_three_inputs(Analysis& analysis, const Node& attention) {
  if (attention.input(gqa::kQueryNorm)) return true;
  return std::ranges::any_of(kProjectedSlots, [&](size_t slot) {
    const Value* projection = projection_before(analysis, attention.input(slot));
    for (const Value* value = attention.input(slot); projection && value != projection;
         value = value->producer()->input(0))
      if (norm_of_last_axis(analysis, value)) return true;
    return false;
  });
}

Outcome pack_and_split(Match& m, Edit& edit) {
  const Inputs values = projections_of(m.analysis(), m.root());
  if (values.empty())
    return m.decline("not-a-projection", "the inputs of {} do not all come from a MatMul",
                     m.root());
  Ints widths;
  for (const Value* value : values) {
    GRAFT_TRY(m.prove_shape(value, "[_, _, _]"));
    if (widths.emplace_back(m.shape(value)->back().value().value_or(0)) == 0)
      return m.decline("unproven", "{} must have a fixed width", m.describe(value));
  }
  const Value* packed = nullptr;
  GRAFT_TRY(pack_projections(m, edit, values, widths, packed));
  const Inputs pieces = build::split(edit, packed, 2, widths);
  for (size_t i = 0; i < values.size(); ++i) GRAFT_TRY(edit.replace(values[i], pieces[i]));
  return Outcome::ok();
}

Outcome pack(Match& m, Edit& edit) {
  const Node& attention = m.root();
  Inputs values = {attention.input(gqa::kQuery), attention.input(gqa::kKey),
                   attention.input(gqa::kValue)};
  const int64_t heads = attention.int_or("num_heads", 0);
  const int64_t kv_heads = attention.int_or("kv_num_heads", 0);
  GRAFT_TRY(m.prove_shape(values[0], "[B, S, W]"));
  const int64_t size =
      heads > 0 && kv_heads > 0 && kv_heads <= heads ? m.dim("W").value().value_or(0) / heads : 0;
  if (size == 0)
    return m.decline("unproven", "the heads of {} must be known in number and size",
                     m.describe(values[0]));
  const Ints widths = {heads * size, kv_heads * size, kv_heads * size};
  for (size_t i = 0; i < widths.size(); ++i)
    GRAFT_TRY(m.prove_shape(values[i], text("[B, S, {}]", widths[i])));

  // A rotation that had to stay outside the kernel treats each head alike, and so can do the
  // queries and keys of the packed projection in one go.
  const Node* rotation = rotation_of_merged_heads(m.analysis(), values[0], heads, size);
  const Node* key_rotation = rotation_of_merged_heads(m.analysis(), values[1], kv_heads, size);
  if (!key_rotation || (rotation && !rotate_alike(*rotation, *key_rotation))) rotation = nullptr;
  if (rotation) {
    GRAFT_TRY(m.prove_single_use(std::exchange(values[0], rotation->input(0))));
    GRAFT_TRY(m.prove_single_use(std::exchange(values[1], key_rotation->input(0))));
  }

  const Value* packed = common_source(m, values, widths);
  if (!packed) {
    GRAFT_TRY(pack_projections(m, edit, values, widths, packed));
    for (const Value* value : values) GRAFT_TRY(m.prove_single_use(value));
  }
  if (rotation) {
    const Inputs pieces = build::split(edit, packed, 2, {widths[0] + widths[1], widths[2]});
    Inputs operands = rotation->inputs();
    operands[0] = pieces[0];
    packed = build::concat(
        edit,
        {edit.copy_of(*rotation, operands, {{"num_heads", heads + kv_heads}}).output(), pieces[1]},
        2);
  }
  Inputs inputs = attention.inputs();
  inputs[gqa::kQuery] = packed;
  inputs[gqa::kKey] = inputs[gqa::kValue] = nullptr;
  return edit.replace(attention, edit.copy_of(attention, inputs));
}

void visit_unpacked(Rewriter& rewriter, const Node& attention) {
  Analysis& analysis = rewriter.analysis();
  const Shape* keys = analysis.shape(attention.input(gqa::kKey));
  const bool borrows_cache = keys && keys->size() == 3 && (*keys)[1] == 0;
  if (borrows_cache || !std::ranges::all_of(kProjectedSlots, [&](size_t slot) {
        return attention.input(slot) != nullptr;
      }))
    return;
  if (!needs_three_inputs(analysis, attention))
    std::ignore = rewriter.rewrite(attention, pack);
  else if (projections_of(analysis, attention).size() != 1)
    std::ignore = rewriter.rewrite(attention, pack_and_split);
}

}  // namespace

Surgeon pack_qkv_for_group_query_attention() {
  return {
      .name = "PackQKVForGroupQueryAttention",
      .summary = "Merges the query, key and value projections of a GroupQueryAttention into one.",
      .declines = {"mixed-projections", "not-a-projection", "not-constant", "shape-mismatch",
                   "shared-weight", "unproven", "used-elsewhere"},
      .run = Surgeon::visiting({{{gqa::kOp}, visit_unpacked}})};
}

}  // namespace graft::surgeons
