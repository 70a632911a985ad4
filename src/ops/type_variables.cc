#include "ops/type_variables.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <array>
#include <map>

#include "graft/model.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

constexpr std::array kWorkingFloats = {DType::float32, DType::float16, DType::bfloat16};

// An operator that ONNX has no schema for. "T" marks the slots that share its float type.
struct SpelledTypes {
  OpId op;
  std::string_view inputs;
  std::string_view outputs;
  bool takes_bfloat16 = true;
};

constexpr SpelledTypes kSpelledTypes[] = {
    {"LayerNormalization", "TTT", "T--"},
    {"SimplifiedLayerNormalization", "TT", "T-"},
    {ms("Attention"), "TTT-TT-", "TT"},
    {ms("BiasAdd"), "TTT", "T", false},
    {ms("BiasGelu"), "TT", "T"},
    {ms("BiasSoftmax"), "TT", "T", false},
    {ms("BiasSplitGelu"), "TT", "T", false},
    {ms("CausalConvWithState"), "TTTT", "TT"},
    {ms("EmbedLayerNormalization"), "--TTTTT--", "T-T", false},
    {ms("FastGelu"), "TT", "T"},
    {ms("FusedMatMul"), "TT", "T"},
    {ms("GatherBlockQuantized"), "--T-", "T"},
    {ms("Gelu"), "T", "T"},
    {ms("GroupNorm"), "T--", "T", false},
    {gqa::kOp, "TTTTT--TT-TT--TT-", "TTTT"},
    {ms("LinearAttention"), "TTTTTT", "TT"},
    {ms("MatMulBnb4"), "T-T", "T"},
    {ms("MatMulNBits"), "T-TT-T", "T"},
    {ms("MoE"), "TTTTTTTT", "T"},
    {mha::kOp, "TTTT-TTT--", "TTTT"},
    {ms("NhwcConv"), "TTT", "T", false},
    {ms("PackedAttention"), "TTT--T", "T", false},
    {ms("PackedMultiHeadAttention"), "TTTT--T", "T", false},
    {ms("QMoE"), "TT-TT-TT-TT---T", "T"},
    {ms("QuickGelu"), "T", "T"},
    {ms("RelativePositionBias"), "T--", "T", false},
    {ms("RotaryEmbedding"), "T-TT", "T"},
    {ms("SkipGroupNorm"), "T--TT", "TT", false},
    {skip_norm::kLayerNorm, "TTTTT", "T--T"},
    {skip_norm::kRmsNorm, "TTTT", "T--T"},
};

// The schema lets these inputs be any float, but they say how to compute and not what with.
constexpr std::pair<std::string_view, size_t> kSettingInputs[] = {
    {"Dropout", 1}, {"OneHot", 0}, {"OneHot", 1}, {"Resize", 1}};

std::optional<std::vector<TypeVariable>> spelled_variables(const Node& node) {
  const auto* row = std::ranges::find(kSpelledTypes, node.op(), &SpelledTypes::op);
  if (row == std::end(kSpelledTypes) || node.input_count() > row->inputs.size() ||
      node.output_count() > row->outputs.size())
    return std::nullopt;
  TypeVariable variable{.floats = {DType::float32, DType::float16}};
  if (row->takes_bfloat16) variable.floats.push_back(DType::bfloat16);
  for (size_t slot = 0; slot < node.input_count(); ++slot)
    if (row->inputs[slot] == 'T' && node.input(slot)) variable.inputs.push_back(slot);
  for (size_t slot = 0; slot < node.output_count(); ++slot)
    if (row->outputs[slot] == 'T' && node.output(slot)) variable.outputs.push_back(slot);
  return std::vector{std::move(variable)};
}

std::vector<DType> working_floats_of(const onnx::OpSchema::FormalParameter& formal) {
  std::vector<DType> floats;
  for (const DType dtype : kWorkingFloats) {
    const std::string spelled = "tensor(" + to_string(dtype) + ")";
    if (std::ranges::any_of(formal.GetTypes(),
                            [&](onnx::DataType type) { return *type == spelled; }))
      floats.push_back(dtype);
  }
  return floats;
}

std::vector<TypeVariable> schema_variables(const Node& node, const onnx::OpSchema& schema) {
  std::map<std::string, TypeVariable> named;
  const auto variable_at = [&](const auto& formals, size_t slot) -> TypeVariable& {
    const auto& formal = formals[std::min(slot, formals.size() - 1)];
    const auto [entry, is_new] = named.try_emplace(formal.GetTypeStr());
    if (is_new) entry->second.floats = working_floats_of(formal);
    return entry->second;
  };
  for (size_t slot = 0; slot < node.input_count() && !schema.inputs().empty(); ++slot)
    if (node.input(slot) && !std::ranges::count(kSettingInputs, std::pair(node.op().type, slot)))
      variable_at(schema.inputs(), slot).inputs.push_back(slot);
  // Its later outputs are statistics, whose type an attribute gives.
  const size_t outputs = node.is("LayerNormalization") ? 1 : node.output_count();
  for (size_t slot = 0; slot < outputs && !schema.outputs().empty(); ++slot)
    if (node.output(slot)) variable_at(schema.outputs(), slot).outputs.push_back(slot);

  std::vector<TypeVariable> variables;
  for (auto& [name, variable] : named)
    if (variable.floats.size() > 1) variables.push_back(std::move(variable));
  return variables;
}

}  // namespace

bool is_working_float(DType dtype) { return std::ranges::count(kWorkingFloats, dtype) > 0; }

std::optional<std::vector<TypeVariable>> type_variables_of(const Node& node) {
  const std::string domain(node.op().domain);
  const int64_t version = std::min<int64_t>(node.graph().opsets().version(domain), INT32_MAX);
  const onnx::OpSchema* schema =
      onnx::OpSchemaRegistry::Schema(node.op_type, static_cast<int>(version), domain);
  if (!schema) return spelled_variables(node);
  // In the other domains, attributes have to be of the inputs' type, and kernels are few.
  return domain.empty() ? schema_variables(node, *schema) : std::vector<TypeVariable>();
}

bool provider_computes(std::string_view provider, const Node& node, DType dtype) {
  // A few kernels that move bfloat16 about are of no use without one that multiplies it.
  if (dtype == DType::bfloat16 && !provider_runs(provider, "MatMul", dtype)) return false;
  const int64_t opset = node.graph().opsets().version();
  const auto runs = [&](DType each) { return provider_runs(provider, node.op(), each, opset); };
  // The table gives the first input's types, which may be those of codes or indices.
  return runs(dtype) || (runs(DType::undefined) && std::ranges::none_of(kWorkingFloats, runs));
}

const AttentionSlots* attention_slots_of(OpId op) {
  static const std::pair<OpId, AttentionSlots> rows[] = {
      {"Attention", {{1, 2}, {4, 5}, {1, 2}, 3}},
      {ms("Attention"), {{}, {4}, {1}, 5}},
      {gqa::kOp, {{gqa::kKey, gqa::kValue}, {gqa::kPastKey, gqa::kPastValue}, {1, 2}, gqa::kBias}},
      {mha::kOp, {{mha::kKey, mha::kValue}, {mha::kPastKey, mha::kPastValue}, {1, 2}, mha::kBias}},
      {ms("PackedAttention"), {{}, {}, {}, 5}},
      {ms("PackedMultiHeadAttention"), {{1, 2}, {}, {}, 6}},
  };
  for (const auto& [known, slots] : rows)
    if (known == op) return &slots;
  return nullptr;
}

}  // namespace graft
