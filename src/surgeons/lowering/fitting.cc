#include "surgeons/lowering/fitting.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "ops/compiling_providers.h"
#include "ops/provider_kernels.h"
#include "recognition/nbits.h"

namespace graft {
namespace lowering {
namespace {

Fate fate_of(Rewriter& rewriter, const Node& node) {
  const NodeFacts view = rewriter.analysis().of(node);
  const auto* names = rewriter.options().find<std::vector<std::string>>("operators");
  if (is_folded(view) || (names && std::ranges::count(*names, node.op_type) == 0))
    return Fate::runs;
  return judge_node(provider_of(rewriter), view).fate;
}

// Nothing is gained where the provider cannot even add numbers of that type.
bool is_refused_fusion(Rewriter& rewriter, const Node& node) {
  const DType dtype = rewriter.analysis().dtype(node.output());
  return fate_of(rewriter, node) != Fate::runs &&
         provider_runs(provider_of(rewriter), "Add", dtype, node.graph().opsets().version());
}

// Elsewhere such a node costs only a copy to the CPU and back, if that.
bool is_refused_primitive(Rewriter& rewriter, const Node& node) {
  const Fate fate = fate_of(rewriter, node);
  return provider_compiles(provider_of(rewriter)) ? fate != Fate::runs : fate == Fate::miscomputes;
}

std::vector<Lowering> remedies() {
  std::vector<Lowering> all = {
      {gqa::kOp, fit_group_query_attention},
      {mha::kOp, multi_head_attention},
      {ms("PackedMultiHeadAttention"), packed_multi_head_attention},
      {"Attention", fit_attention},
      {"RotaryEmbedding", fit_rotation},
      {ms("RotaryEmbedding"), runtime_rotary_embedding(Vocabulary::whole_opset)},
      {"TensorScatter", tensor_scatter},
      {skip_norm::kLayerNorm, fit_norm},
      {skip_norm::kRmsNorm, fit_norm},
      {"LayerNormalization", fit_norm},
      {"RMSNormalization", fit_norm},
      {"SimplifiedLayerNormalization", fit_norm},
      {"Gelu", fit_gelu},
      {ms("Gelu"), fit_gelu},
      {ms("BiasGelu"), fit_gelu},
      {ms("FastGelu"), fit_gelu},
      {ms("QuickGelu"), quick_gelu},
      {nbits::kOp, fit_matmul_nbits},
      {ms("GatherBlockQuantized"), gather_block_quantized},
      {moe::kOp, fit_experts},
      {qmoe::kOp, fit_experts},
      {ms("CausalConvWithState"), causal_conv_with_state},
      {ms("LinearAttention"), fit_linear_attention},
  };
  for (Lowering& lowering : all) lowering.concerns = is_refused_fusion;

  const auto add = [&](std::initializer_list<OpId> ops, const Rewrite& rewrite) {
    for (const OpId op : ops) all.push_back({op, rewrite, is_refused_primitive});
  };
  add({"Gather"}, fit_gather);
  add({"GatherND"}, fit_gather_nd);
  add({"Concat"}, fit_concat);
  add({"Pad"}, fit_pad);
  add({"Trilu"}, fit_trilu);
  add({"Cast"}, fit_cast);
  add({"Neg"}, fit_neg);
  add({"Mod"}, fit_mod);
  add({"ReduceL1", "ReduceSumSquare"}, fit_reduction);
  add({"Equal", "Expand", "GatherElements", "ReduceMax", "ReduceMin", "ScatterElements",
       "ScatterND", "Tile", "Transpose", "Where"},
      fit_by_way_of_int32);
  return all;
}

}  // namespace

bool provider_makes(Match& m, const Value* result) {
  return judge_node(provider_of(m), m.analysis().of(*result->producer())).fate == Fate::runs;
}

Outcome no_other_way(Match& m) {
  return m.decline("no-kernel", "graft knows no other way to write it that {} takes",
                   provider_of(m));
}

Outcome replace_if_provider_makes(Match& m, Edit& edit, const Value* result) {
  return provider_makes(m, result) ? replace_outputs(m, edit, {result}) : no_other_way(m);
}

}  // namespace lowering

namespace surgeons {

Surgeon lower_for_provider() {
  return {.name = "LowerForProvider",
          .summary =
              "Rewrites each node that the execution provider refuses or gets wrong, keeping as "
              "much of it fused as the provider takes.",
          .options = {{"provider",
                       OptionType::string,
                       "",
                       "Whose kernels to go by, outside a profile. qnn is the one on the NPU.",
                       {"cpu", "cuda", "dml", "qnn", "qnn-gpu", "qnn-htp", "trt-rtx", "webgpu"}},
                      {.name = "operators",
                       .type = OptionType::strings,
                       .default_value = "",
                       .help = "The operator types to look at; by default, all."}},
          .declines = {"malformed", "unproven"},
          .run = lowering::lowering_each(lowering::remedies())};
}

}  // namespace surgeons
}  // namespace graft
