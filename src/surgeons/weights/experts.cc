#include "surgeons/weights/experts.h"

#include <algorithm>

#include "base/strings.h"
#include "graft/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/engine.h"
#include "surgeons/weights/readers.h"

namespace graft::weights {
namespace {

constexpr size_t kLayerCount = 2;

const Value* weights_of(const Node& node, size_t layer) {
  return node.input(moe::kLayers[layer].weights);
}

// Makes the blocks smaller if it must, unless the user chose them.
Outcome fit_kernel(Match& m, const Settings& settings, BlockFormat& format) {
  const Node& node = m.root();
  const auto refuse = [&](const std::string& cause) {
    return m.decline("kernel-limit", "{}", cause);
  };
  const bool for_cuda = settings.provider == "cuda";
  if (!settings.kernels.has_experts ||
      !provider_runs(settings.provider, qmoe::kOp, m.dtype(node.input(0))))
    return refuse(text("the target has no {} kernel for QMoE", m.dtype(node.input(0))));
  if (weights_of(node, kLayerCount)) return refuse("QMoE takes no separate third layer");
  if (node.int_or("normalize_routing_weights", 0) == 0 && !for_cuda)
    return refuse("QMoE normalises the routing weights even where it is told not to");
  const Ints widths = {m.constant(weights_of(node, 0))->shape()[2],
                       m.constant(weights_of(node, 1))->shape()[2]};
  const int64_t size = expert_block_size(settings.provider, format.bits, format.block_size, widths,
                                         !format.symmetric);
  if (size == 0 || (settings.block_size && size != format.block_size))
    return refuse(text("the target's QMoE does not take rows of {} in blocks of {}", widths,
                       format.block_size));
  format.block_size = size;
  return Outcome::ok();
}

Outcome stage_experts(Match& m, Edit& edit, const Settings& settings,
                      std::vector<RoundedWeight>& reports) {
  const Node& node = m.root();
  const auto is_called = [&](const std::string& pattern) {
    return matches_wildcards(pattern, label(node)) ||
           matches_wildcards(pattern, weights_of(node, 0)->name) ||
           matches_wildcards(pattern, weights_of(node, 1)->name);
  };
  GRAFT_TRY(m.prove_attributes_among(
      node, {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
             "swiglu_limit", "normalize_routing_weights", "use_sparse_mixer"}));
  GRAFT_TRY(m.prove_dtype(node.input(0), {DType::float32, DType::float16, DType::bfloat16}));
  GRAFT_TRY(m.prove_shape(node.input(0), "[..., H]"));
  GRAFT_TRY(m.prove_shape(weights_of(node, 0), "[E, _, H]"));
  GRAFT_TRY(m.prove_shape(weights_of(node, 1), "[E, H, _]"));
  for (size_t layer = 0; layer < kLayerCount; ++layer)
    GRAFT_TRY(m.prove_constant(weights_of(node, layer)));
  if (std::ranges::any_of(settings.exclude, is_called))
    return m.decline("excluded", "it is excluded by name");

  BlockFormat format{settings.bits, settings.block_size.value_or(32),
                     settings.symmetric || !settings.kernels.expert_zero_points};
  const auto asked = std::ranges::find_if(
      settings.bits_for, [&](const auto& entry) { return is_called(entry.first); });
  if (asked != settings.bits_for.end()) format.bits = asked->second;
  GRAFT_TRY(fit_kernel(m, settings, format));

  Inputs inputs(qmoe::kLayers[1].zero_points + 1);
  inputs[0] = node.input(0);
  inputs[1] = node.input(1);
  for (size_t layer = 0; layer < kLayerCount; ++layer) {
    const ExpertSlots& slots = qmoe::kLayers[layer];
    const std::string& name = weights_of(node, layer)->name;
    const Tensor& stacked = *m.constant(weights_of(node, layer));
    const int64_t experts = stacked.shape()[0], rows = stacked.shape()[1];
    if (stacked.size() == 0) return m.decline("no-gain", "{} is empty", quote(name));
    const BlockMatrix matrix =
        round_to_blocks(stacked.reshaped({experts * rows, stacked.shape()[2]}), format,
                        m.dtype(node.input(0)), name);
    const auto constant = [&](const Tensor& part, std::string_view role) {
      return edit.constant(part.reshaped({experts, rows, part.size() / experts / rows}),
                           text("{}.{}", name, role));
    };
    inputs[slots.weights] = constant(matrix.codes, "codes");
    inputs[slots.scales] = constant(matrix.scales, "scales");
    inputs[slots.bias] = node.input(moe::kLayers[layer].bias);
    if (matrix.zero_points)
      inputs[slots.zero_points] = constant(*matrix.zero_points, "zero_points");
    reports.push_back(report_of(name, stacked.byte_size(), {matrix}));
  }
  Attributes attributes = node.attributes;
  attributes.push_back({"expert_weight_bits", int64_t{format.bits}});
  attributes.push_back({"block_size", format.block_size});
  if (settings.provider == "cuda") attributes.push_back({"weights_prepacked", int64_t{0}});
  if (settings.rounds_expert_activations) {
    attributes.push_back({"accuracy_level", settings.accuracy_level});
    edit.approximate("rounded-activations",
                     "at accuracy level 4 the kernel may round its input too");
    edit.note_limit("newer-runtime",
                    "QMoE with an accuracy level does not load in ONNX Runtime 1.26");
  }
  admit_rounding(edit);
  return edit.replace(node.output(), edit.op(qmoe::kOp, inputs, std::move(attributes)));
}

}  // namespace

void quantize_experts(Rewriter& rewriter, const Settings& settings) {
  for (const Node* node : rewritable_nodes(rewriter.model())) {
    if (!node->is(moe::kOp) || !node->input(0) || !weights_of(*node, 0) || !weights_of(*node, 1) ||
        !node->output())
      continue;
    std::vector<RoundedWeight> reports;
    if (rewriter.rewrite(
            *node, [&](Match& m, Edit& edit) { return stage_experts(m, edit, settings, reports); }))
      for (const RoundedWeight& report : reports) rewriter.report_weight(report);
  }
}

}  // namespace graft::weights
