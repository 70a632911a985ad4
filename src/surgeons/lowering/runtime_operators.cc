#include <algorithm>

#include "base/strings.h"
#include "ops/runtime_ops.h"
#include "ops/schema.h"
#include "surgeons/lowering/lowering.h"

namespace graft {
namespace lowering {
namespace {

const std::vector<Lowering>& runtime_lowerings() {
  static const Rewrite norm = runtime_norm(Vocabulary::whole_opset);
  static const std::vector<Lowering> lowerings = {
      {gqa::kOp, group_query_attention},
      {mha::kOp, multi_head_attention},
      {ms("PackedMultiHeadAttention"), packed_multi_head_attention},
      {ms("RotaryEmbedding"), runtime_rotary_embedding(Vocabulary::whole_opset)},
      {skip_norm::kLayerNorm, norm},
      {skip_norm::kRmsNorm, norm},
      {"SimplifiedLayerNormalization", norm},
      {"LayerNormalization", norm},  // It was ONNX Runtime's own before opset 17.
      {ms("GroupNorm"), group_norm},
      {ms("Gelu"), gelu},
      {ms("BiasGelu"), gelu},
      {ms("FastGelu"), gelu},
      {ms("QuickGelu"), quick_gelu},
      {ms("MatMulNBits"), matmul_nbits},
      {ms("GatherBlockQuantized"), gather_block_quantized},
      {moe::kOp, mixture_of_experts},
      {qmoe::kOp, mixture_of_experts},
      {ms("CausalConvWithState"), causal_conv_with_state},
      {ms("LinearAttention"), linear_attention},
  };
  return lowerings;
}

void check_operators(const OptionValue& value) {
  std::vector<std::string> known;
  for (const Lowering& lowering : runtime_lowerings()) known.emplace_back(lowering.op.type);
  for (const std::string& name : std::get<std::vector<std::string>>(value))
    if (std::ranges::find(known, name) == known.end())
      throw UsageError(text("graft has no lowering for {}", quote(name)), suggest(name, known));
}

bool is_selected(Rewriter& rewriter, const Node& node) {
  const auto* names = rewriter.options().find<std::vector<std::string>>("operators");
  return find_runtime_lowering(node) &&
         (!names || std::ranges::find(*names, node.op_type) != names->end());
}

}  // namespace

const Lowering* find_runtime_lowering(const Node& node) {
  const auto found = std::ranges::find(runtime_lowerings(), node.op(), &Lowering::op);
  if (found == runtime_lowerings().end()) return nullptr;
  return node.is("LayerNormalization") && is_standard(node.op(), node.graph().opsets()) ? nullptr
                                                                                        : &*found;
}

}  // namespace lowering

namespace surgeons {

Surgeon lower_runtime_operators() {
  using namespace lowering;
  std::vector<Lowering> lowerings = runtime_lowerings();
  for (Lowering& lowering : lowerings) lowering.concerns = is_selected;
  return {.name = "LowerRuntimeOperators",
          .summary = "Expresses ONNX Runtime's own operators in the model's standard opset.",
          .options = {{.name = "operators",
                       .type = OptionType::strings,
                       .default_value = "",
                       .help = "The operator types to lower; by default, all that graft can.",
                       .validate = check_operators}},
          .declines = {"extra-input", "extra-output", "malformed", "quantized-cache",
                       "shape-mismatch", "unknown-attribute", "unproven"},
          .run = lowering_each(lowerings)};
}

}  // namespace surgeons
}  // namespace graft
