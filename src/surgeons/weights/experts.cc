#include "surgeons/weights/experts.h"

#include <algorithm>

#include "base/strings.h"
#include "graft/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/engine.h"
#include "surgeons/weights/readers.h"

namespace graft::weights {
namespace {

constexpr OpId kFloatExperts = ms("MoE"), kQuantizedExperts = ms("QMoE");

// Where the inputs of one of the two layers are, in each operator.
struct LayerSlots {
  size_t weights, bias, new_weights, new_zero_points;
};
constexpr LayerSlots kLayers[] = {{2, 3, 2, 11}, {4, 5, 5, 12}};
constexpr size_t kThirdLayer = 6, kNewInputs = 13;

Outcome check_kernel(Match& m, const Settings& settings, const BlockFormat& format) {
  const Node& node = m.root();
  const auto refuse = [&](const std::string& cause) {
    return m.decline("kernel-limit", "{}", cause);
  };
  const bool for_cuda = settings.provider == "cuda";
  if (!settings.kernels.has_experts || settings.standard ||
      !provider_runs(settings.provider, kQuantizedExperts, m.dtype(node.input(0))))
    return refuse(text("the target has no {} kernel for QMoE", m.dtype(node.input(0))));
  if (node.input(kThirdLayer)) return refuse("QMoE takes no separate third layer");
  if (node.int_or("normalize_routing_weights", 0) == 0 && !for_cuda)
    return refuse("QMoE normalises the routing weights even where it is told not to");
  const int64_t unit = std::max<int64_t>(format.block_size, for_cuda ? 64 : 0);
  for (const LayerSlots& layer : kLayers) {
    const int64_t columns = m.constant(node.input(layer.weights))->shape()[2];
    // One scale for a row means another layout.
    if (columns % unit != 0 || columns == format.block_size)
      return refuse(
          text("rows of {} must be a multiple of {}, and more than a block", columns, unit));
  }
  if (for_cuda && !format.symmetric && format.block_size < 32)
    return refuse("the CUDA kernel takes zero points only with blocks of 32 or more");
  return Outcome::ok();
}

Outcome stage_experts(Match& m, Edit& edit, const Settings& settings,
                      std::vector<RoundedWeight>& reports) {
  const Node& node = m.root();
  const auto is_called = [&](const std::string& pattern) {
    return matches_wildcards(pattern, label(node)) || std::ranges::any_of(kLayers, [&](auto layer) {
             return matches_wildcards(pattern, node.input(layer.weights)->name);
           });
  };
  GRAFT_TRY(m.prove_attributes_among(
      node, {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
             "swiglu_limit", "normalize_routing_weights", "use_sparse_mixer"}));
  GRAFT_TRY(m.prove_dtype(node.input(0), {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(m.prove_shape(node.input(0), "[..., H]"));
  GRAFT_TRY(m.prove_shape(node.input(kLayers[0].weights), "[E, _, H]"));
  GRAFT_TRY(m.prove_shape(node.input(kLayers[1].weights), "[E, H, _]"));
  for (const LayerSlots& layer : kLayers) GRAFT_TRY(m.prove_constant(node.input(layer.weights)));
  if (std::ranges::any_of(settings.exclude, is_called))
    return m.decline("excluded", "it is excluded by name");

  BlockFormat format{settings.bits, settings.block_size.value_or(32),
                     settings.symmetric || !settings.kernels.expert_zero_points};
  const auto asked = std::ranges::find_if(
      settings.bits_for, [&](const auto& entry) { return is_called(entry.first); });
  if (asked != settings.bits_for.end()) format.bits = asked->second;
  GRAFT_TRY(check_kernel(m, settings, format));

  Inputs inputs(kNewInputs);
  inputs[0] = node.input(0);
  inputs[1] = node.input(1);
  for (const LayerSlots& layer : kLayers) {
    const std::string& name = node.input(layer.weights)->name;
    const Tensor& stacked = *m.constant(node.input(layer.weights));
    const int64_t experts = stacked.shape()[0], rows = stacked.shape()[1];
    if (stacked.size() == 0) return m.decline("no-gain", "{} is empty", quote(name));
    const BlockMatrix matrix =
        round_to_blocks(stacked.reshaped({experts * rows, stacked.shape()[2]}), format,
                        m.dtype(node.input(0)), name);
    const auto constant = [&](const Tensor& part, std::string_view role) {
      return edit.constant(part.reshaped({experts, rows, part.size() / experts / rows}),
                           text("{}.{}", name, role));
    };
    inputs[layer.new_weights] = constant(matrix.codes, "codes");
    inputs[layer.new_weights + 1] = constant(matrix.scales, "scales");
    inputs[layer.new_weights + 2] = node.input(layer.bias);
    if (matrix.zero_points)
      inputs[layer.new_zero_points] = constant(*matrix.zero_points, "zero_points");
    reports.push_back(report_of(name, stacked.byte_size(), {matrix}));
  }
  Attributes attributes = node.attributes;
  attributes.push_back({"expert_weight_bits", int64_t{format.bits}});
  attributes.push_back({"block_size", format.block_size});
  if (settings.provider == "cuda") attributes.push_back({"weights_prepacked", int64_t{0}});
  admit_rounding(edit);
  return edit.replace(node.output(), edit.op(kQuantizedExperts, inputs, std::move(attributes)));
}

}  // namespace

void quantize_experts(Rewriter& rewriter, const Settings& settings) {
  for (const Node* node : rewritable_nodes(rewriter.model())) {
    if (!node->is(kFloatExperts) || !node->input(0) || !node->input(kLayers[0].weights) ||
        !node->input(kLayers[1].weights) || !node->output())
      continue;
    std::vector<RoundedWeight> reports;
    if (rewriter.rewrite(
            *node, [&](Match& m, Edit& edit) { return stage_experts(m, edit, settings, reports); }))
      for (const RoundedWeight& report : reports) rewriter.report_weight(report);
  }
}

}  // namespace graft::weights
