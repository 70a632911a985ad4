#include <algorithm>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/walk.h"
#include "ops/quantized_kernels.h"
#include "ops/runtime_ops.h"
#include "recognition/nbits.h"
#include "rewrite/build.h"
#include "surgeons/moe/dense_layer.h"
#include "surgeons/moe/routing.h"

namespace graft::surgeons {
namespace {

constexpr const char* kKernelLimit = "kernel-limit";

struct Weights {
  std::vector<NBitsWeight> gate, up, down;
  bool had_reduced_accuracy = false;
};

Outcome read_weights(Analysis& analysis, const DenseLayer& layer, Weights& weights) {
  const auto read = [&](const Node& node, std::vector<NBitsWeight>& into) -> Outcome {
    if (node.input(nbits::kBias) || node.input(nbits::kGroupIndex))
      return mismatch("{} has a bias or a g_idx", node);
    NBitsWeight& weight = into.emplace_back();
    GRAFT_TRY(read_nbits_weight(analysis, node, weight));
    const NBitsWeight& first = weights.gate.front();
    const bool is_down = &into == &weights.down;
    if (weight.bits != first.bits || weight.block_size != first.block_size ||
        weight.scales.dtype() != first.scales.dtype())
      return mismatch("{} differs from {} in its bits, block size or scale type", node,
                      *layer.experts.front().gate);
    if (weight.rows != (is_down ? first.depth : first.rows) ||
        weight.depth != (is_down ? first.rows : first.depth))
      return mismatch("{} does not stack with {}", node, *layer.experts.front().gate);
    if (weight.zero_points.has_value() != (is_down ? into.front() : first).zero_points.has_value())
      return mismatch("only some projections have zero points, as {} shows", node);
    if (weight.zero_points && weight.zero_points->dtype() != DType::uint8)
      return mismatch("the zero points of {} are floats, and QMoE takes packed codes", node);
    weights.had_reduced_accuracy |= node.int_or("accuracy_level", 0) > 1;
    return Outcome::ok();
  };
  for (const Expert& expert : layer.experts) {
    GRAFT_TRY(read(*expert.gate, weights.gate));
    GRAFT_TRY(read(*expert.up, weights.up));
    GRAFT_TRY(read(*expert.down, weights.down));
  }
  return Outcome::ok();
}

// Empty if the kernel runs the layer.
std::string kernel_limit(const Weights& weights, DType dtype, bool for_cuda,
                         const std::string& provider) {
  const NBitsWeight& gate = weights.gate.front();
  const bool has_zeros = gate.zero_points || weights.down.front().zero_points;
  const auto divides = [&](int64_t unit) {
    return gate.rows % unit == 0 && gate.depth % unit == 0;
  };
  if (gate.bits != 4 || !nbits::is_block_size(gate.block_size) || gate.block_size > 256)
    return text("QMoE takes 4 bits in blocks of 16, 32, 64, 128 or 256, not {} in blocks of {}",
                gate.bits, gate.block_size);
  if (dtype == DType::float64 || !provider_runs(provider, qmoe::kOp, dtype) ||
      !provider_runs(for_cuda ? "cuda" : provider, qmoe::kOp, dtype))
    return text("the target has no {} kernel for QMoE", dtype);
  if (!divides(gate.block_size) || (for_cuda && !divides(64)))
    return text("the sizes {} and {} must be multiples of the block size {}{}", gate.depth,
                gate.rows, gate.block_size, for_cuda ? " and of 64" : "");
  // ONNX Runtime 1.26 takes one scale for a row to mean another layout, and may not notice.
  const int64_t fc1_blocks = gate.blocks(), fc2_blocks = weights.down.front().blocks();
  if (!for_cuda && std::min(fc1_blocks, fc2_blocks) == 1 && (has_zeros || fc2_blocks > 1))
    return "the CPU kernel can misread a weight whose rows are a single block";
  if (has_zeros && !quantized_kernels_of(provider).expert_zero_points)
    return "the target's kernel takes no zero points";
  if (for_cuda && has_zeros && gate.block_size < 32)
    return "the CUDA kernel takes zero points only with blocks of 32 or more";
  return {};
}

struct QMoEFusion {
  DenseLayer layer;
  const Node* router = nullptr;
  Weights weights = {};
  DType dtype = DType::undefined;
  bool for_cuda = false;

  // The CPU kernel wants gate and up rows in turn, and so does the fast one of CUDA.
  template <class Part>
  Tensor stack(bool is_fc1, Part part) const {
    std::vector<Tensor> experts;
    for (size_t e = 0; e < layer.experts.size(); ++e) {
      if (!is_fc1) {
        experts.push_back(part(weights.down[e]));
        continue;
      }
      const std::vector<Tensor> pair = {part(weights.gate[e]), part(weights.up[e])};
      experts.push_back(Tensor::interleave(pair, 0));
    }
    return stacked(experts);
  }

  const Value* narrowed(Edit& edit, const Value* value) const {
    const DType from = edit.analysis().dtype(value);
    if (from != dtype && bit_width(from) >= bit_width(dtype))
      edit.approximate("narrowed", text("router logits or scales are rounded to {}", dtype));
    return build::cast(edit, value, dtype);
  }

  const Value* operator()(Edit& edit, size_t number) const {
    Inputs inputs(qmoe::kLayers[1].zero_points + 1);
    inputs[moe::kInput] = layer.input();
    // The kernel takes ranks 2 and 3, and the logits only as rank 2.
    const Shape* shape = edit.analysis().shape(layer.input());
    const bool flatten = !shape || (shape->size() != 2 && shape->size() != 3);
    if (flatten)
      inputs[moe::kInput] = build::reshape(edit, layer.input(), {-1, weights.gate.front().depth});
    inputs[moe::kLogits] = narrowed(edit, before_float_casts(edit.analysis(), router->input(0)));
    if (!shape || shape->size() != 2)
      inputs[moe::kLogits] =
          build::reshape(edit, inputs[moe::kLogits], {-1, std::ssize(layer.experts)});

    for (const bool is_fc1 : {true, false}) {
      const auto constant = [&](std::string_view role, auto part) {
        return edit.constant(stack(is_fc1, part),
                             text("moe.layer{}.fc{}_{}", number, is_fc1 ? 1 : 2, role));
      };
      const ExpertSlots& slots = qmoe::kLayers[is_fc1 ? 0 : 1];
      inputs[slots.weights] = constant("experts_weights", [](const NBitsWeight& weight) {
        return weight.codes.reshaped({weight.rows, weight.depth / 2});
      });
      inputs[slots.scales] =
          narrowed(edit, constant("scales", [](const NBitsWeight& w) { return w.scales; }));
      if ((is_fc1 ? weights.gate : weights.down).front().zero_points)
        inputs[slots.zero_points] =
            constant("zero_points", [](const NBitsWeight& w) { return *w.zero_points; });
    }

    Attributes attributes = {{"k", layer.k},
                             {"activation_type", std::string("swiglu")},
                             {"swiglu_fusion", int64_t{1}},
                             {"normalize_routing_weights", int64_t{1}},
                             {"expert_weight_bits", int64_t{4}},
                             {"block_size", weights.gate.front().block_size}};
    if (for_cuda) {
      attributes.push_back({"quant_type", std::string("int")});
      attributes.push_back({"weights_prepacked", int64_t{0}});
      edit.note_limit("newer-runtime",
                      "the cuda layout of QMoE does not load in ONNX Runtime 1.26");
    }
    assume_no_ties(edit);
    if (weights.had_reduced_accuracy)
      edit.approximate("accuracy-level", "the experts no longer round their activations");
    const Value* fused = edit.op(qmoe::kOp, inputs, std::move(attributes));
    return flatten ? edit.op("Reshape", {fused, edit.op("Shape", {layer.input()})}) : fused;
  }
};

void fuse_nbits_layers(Rewriter& rewriter) {
  const auto* layout = rewriter.options().find<std::string>("layout");
  const bool for_cuda = (layout ? *layout : rewriter.provider()) == "cuda";
  const auto plan = [&](const DenseLayer& layer, StageLayer& stage) -> Outcome {
    Analysis& analysis = rewriter.analysis();
    QMoEFusion fusion{layer, logits_reader(analysis, *layer.top_k, layer.routing_weights)};
    if (!fusion.router)
      return Outcome::declined(
          "routing", text("{} is not a softmax over the largest logits", layer.routing_weights));
    GRAFT_TRY(read_weights(analysis, layer, fusion.weights));
    fusion.for_cuda = for_cuda;
    fusion.dtype = analysis.dtype(layer.input());
    if (fusion.dtype == DType::undefined) fusion.dtype = fusion.weights.gate.front().scales.dtype();
    if (std::string limit =
            kernel_limit(fusion.weights, fusion.dtype, for_cuda, rewriter.provider());
        !limit.empty())
      return Outcome::declined(kKernelLimit, std::move(limit));
    stage = std::move(fusion);
    return Outcome::ok();
  };
  const bool required = rewriter.options().get<bool>("required");
  fuse_dense_layers(rewriter, {nbits::kOp, plan, [=](const Outcome::Reason& reason) {
                                 return !required || reason.code == kKernelLimit;
                               }});
}

}  // namespace

Surgeon fuse_dense_moe_to_qmoe() {
  return {.name = "FuseDenseMoEToQMoE",
          .summary =
              "Fuses 4-bit experts that all run for every token into one QMoE, which runs "
              "only the chosen ones.",
          .options = {{"layout",
                       OptionType::string,
                       "",
                       "The kernel to lay the weights out for: by default the provider's, or cpu.",
                       {"cpu", "cuda"}},
                      {"required", OptionType::boolean, "true",
                       "Whether a layer of experts that cannot be fused is an error. One that only "
                       "the kernel refuses never is."}},
          .declines = {kKernelLimit},
          .run = fuse_nbits_layers,
          .traits = {.follows_accelerator = true}};
}

}  // namespace graft::surgeons
