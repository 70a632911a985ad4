// Gives a norm, a Gelu, a rotation or a quantised product the form that the provider has.
#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ops/quantized_kernels.h"
#include "recognition/nbits.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

constexpr int64_t kStandardGeluSince = 20;
constexpr int64_t kStandardRotationSince = 23;

// The runtime's operator always looks its angles up, so the angles of each token become a table.
const Value* runtime_rotation(Edit& edit, const Value* x, int64_t heads, Rotation rotation) {
  const std::optional<int64_t> half = static_size(edit, rotation.cos, -1);
  if (!half || (rotation.partial && heads == 0)) return nullptr;
  if (!rotation.positions) {
    const Value* rows = size_of(edit, rotation.cos, 0);
    const Value* tokens = size_of(edit, rotation.cos, 1);
    rotation.positions = edit.op("Reshape", {count_up(edit, fold(edit, "Mul", {rows, tokens})),
                                             join_sizes(edit, {rows, tokens})});
    for (const Value** table : {&rotation.cos, &rotation.sin})
      *table = reshape(edit, *table, {-1, *half});
  }
  Attributes attributes = {{"interleaved", int64_t{rotation.interleaved}}};
  if (heads > 0) attributes.push_back({"num_heads", heads});
  if (rotation.partial && static_size(edit, x, -1) != 2 * *half * heads)
    attributes.push_back({"rotary_embedding_dim", 2 * *half});
  return edit.op(ms("RotaryEmbedding"), {x, rotation.positions, rotation.cos, rotation.sin},
                 std::move(attributes));
}

}  // namespace

const Value* normalized_for_provider(Match& m, Edit& edit, const Norm& norm) {
  const Value* standard = norm_as_one_operator(edit, norm);
  if (standard && provider_makes(m, standard)) return standard;
  if (!norm.subtracts_mean && norm.dtype == norm.result_dtype) {
    const Value* own = edit.op("SimplifiedLayerNormalization", {norm.x, norm.gamma},
                               {{"axis", norm.axis}, {"epsilon", norm.epsilon}});
    if (provider_makes(m, own)) return own;
  }
  return spell_out_norm(edit, norm).front();
}

const Value* rotated_for_provider(Match& m, Edit& edit, const Value* x, int64_t heads,
                                  const Rotation& rotation) {
  if (m.opset() >= kStandardRotationSince) {
    const Value* standard = rotate(edit, x, heads, rotation, Vocabulary::whole_opset);
    if (provider_makes(m, standard)) return standard;
  }
  const Value* own = runtime_rotation(edit, x, heads, rotation);
  return own && provider_makes(m, own) ? own
                                       : rotate(edit, x, heads, rotation, Vocabulary::primitives);
}

Outcome fit_norm(Match& m, Edit& edit) {
  const Node& node = m.root();
  if (node.output_is_used(1) || node.output_is_used(2))
    return runtime_norm(Vocabulary::primitives)(m, edit);
  Norm norm{};
  GRAFT_TRY(read_norm(m, edit, norm));
  return replace_outputs(m, edit,
                         {normalized_for_provider(m, edit, norm), nullptr, nullptr, norm.x});
}

Outcome fit_gelu(Match& m, Edit& edit) {
  const Node& node = m.root();
  const bool takes_bias = node.is(ms("BiasGelu")) || node.is(ms("FastGelu"));
  GRAFT_TRY(m.prove_attributes_among(node, {"approximate"}));
  GRAFT_TRY(prove_inputs(m, {0}, takes_bias ? 2 : 1));
  DType dtype = {};
  GRAFT_TRY(read_float_type(m, {0, 1}, dtype));
  const bool by_tanh = node.is(ms("FastGelu")) || node.string_or("approximate", "none") == "tanh";
  const Value* x = node.input(1) ? edit.op("Add", {node.input(0), node.input(1)}) : node.input(0);
  const Value* y =
      m.opset() >= kStandardGeluSince ? standard_gelu(edit, x, dtype, by_tanh) : nullptr;
  if (!y || !provider_makes(m, y)) y = edit.op(ms(by_tanh ? "FastGelu" : "Gelu"), {x});
  if (!provider_makes(m, y)) y = spell_out_gelu(edit, x, dtype, by_tanh);
  return replace_outputs(m, edit, {y});
}

Outcome fit_rotation(Match& m, Edit& edit) {
  Rotation rotation{};
  int64_t heads = 0;
  GRAFT_TRY(read_standard_rotation(m, edit, rotation, heads));
  return replace_outputs(m, edit,
                         {rotated_for_provider(m, edit, m.root().input(0), heads, rotation)});
}

// The plainest node: rows of whole blocks, three axes, and no bias.
Outcome fit_matmul_nbits(Match& m, Edit& edit) {
  const Node& node = m.root();
  if (quantized_kernels_of(provider_of(m)).wants_standard) return matmul_nbits(m, edit);
  int64_t depth = 0, width = 0, block_size = 0;
  GRAFT_TRY(prove_inputs(m, {nbits::kInput, nbits::kCodes, nbits::kScales}, nbits::kBias + 1));
  GRAFT_TRY(prove_unset(m, {"weight_prepacked"}));
  GRAFT_TRY(read_count(m, "K", depth));
  GRAFT_TRY(read_count(m, "N", width));
  GRAFT_TRY(read_count(m, "block_size", block_size));
  const Value* x = node.input(nbits::kInput);
  GRAFT_TRY(m.prove_shape(x, "[..., _]"));
  const auto rank = std::ssize(*m.shape(x));

  Inputs inputs = node.inputs();
  inputs.resize(std::min<size_t>(inputs.size(), nbits::kBias));
  const int64_t missing =
      node.input(nbits::kGroupIndex) ? 0 : (block_size - depth % block_size) % block_size;
  const Value*& rows = inputs[nbits::kInput];
  if (rank != 3) rows = reshape(edit, x, {1, -1, depth});
  // HTP miscomputes this product behind a Pad.
  if (missing > 0) {
    const Value* sizes =
        join_sizes(edit, {size_of(edit, rows, 0), size_of(edit, rows, 1), edit.ints({missing})});
    rows = concat(edit, {rows, edit.op("Expand", {edit.scalar(m.dtype(x), 0), sizes})}, 2);
  }
  const Value* y = edit.copy_of(node, inputs, {{"K", depth + missing}}).output();
  if (!provider_makes(m, y)) return no_other_way(m);
  if (rank != 3) {
    Inputs sizes;
    for (int64_t axis = 0; axis + 1 < rank; ++axis) sizes.push_back(size_of(edit, x, axis));
    sizes.push_back(edit.ints({width}));
    y = edit.op("Reshape", {y, join_sizes(edit, sizes)});
  }
  const Value* bias = node.input(nbits::kBias);
  return replace_outputs(m, edit, {bias ? edit.op("Add", {y, bias}) : y});
}

}  // namespace graft::lowering
