#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "graft/questions.h"
#include "graft/recipes.h"
#include "graft/surgeon.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/quantized_kernels.h"
#include "ops/runtime_ops.h"
#include "recognition/formula.h"
#include "rewrite/build.h"
#include "rewrite/engine.h"
#include "surgeons/moe/routing.h"
#include "surgeons/moe/weight_stack.h"
#include "tensor/widening.h"

namespace graft::surgeons {
namespace {

// If an expert's product had another reader, its weights would be stored and run twice.
Outcome prove_experts_go(const ExpertLayer& layer) {
  std::unordered_set<const Node*> going = {layer.result->producer()};
  const auto has_no_other_reader = [&](const Node& node) {
    for (size_t slot = 0; slot < node.output_count(); ++slot)
      if (node.output(slot) && std::ranges::any_of(node.output(slot)->uses(), [&](const Use& use) {
            return !going.contains(use.node);
          }))
        return false;
    return true;
  };
  for (std::vector<const Node*> pending(going.begin(), going.end()); !pending.empty();) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Value* input : node.inputs()) {
      if (!input || input == layer.input || input == layer.choices || input == layer.shares)
        continue;
      const Node* source = input->producer();
      if (source && has_no_other_reader(*source) && going.insert(source).second)
        pending.push_back(source);
    }
  }
  for (const GatedExpert& expert : layer.experts)
    for (const Linear* linear : {&expert.down, &expert.gate, &expert.up})
      if (!going.contains(linear->node))
        return Outcome::declined("used-elsewhere",
                                 text("{} serves more than the sum of the experts", *linear->node));
  return Outcome::ok();
}

// Whether every element is a position along an axis of at most `count`.
bool holds_ids(Analysis& analysis, const Value* value, int64_t count, int depth = 4) {
  value = before_index_moves(analysis, value);
  const Node* node = value->producer();
  if (node && node->is("Concat"))
    return depth > 0 && std::ranges::all_of(node->inputs(), [&](const Value* part) {
             return holds_ids(analysis, part, count, depth - 1);
           });
  if (!node || !(node->is("ArgMax") || (node->is("TopK") && value->output_slot() == 1)))
    return false;
  const std::optional<size_t> axis = analysis.of(*node).axis(node->is("TopK") ? -1 : 0);
  return axis && proved_at_most((*analysis.shape(node->input(0)))[*axis], count);
}

class ExpertFusion {
 public:
  ExpertFusion(Match& m, Edit& edit, const ExpertLayer& layer)
      : m_(m),
        edit_(edit),
        layer_(layer),
        dtype_(m.dtype(layer.experts.front().gate.input.value)) {}

  Outcome stage() {
    GRAFT_TRY(m_.prove_dtype(layer_.experts.front().gate.input.value,
                             {DType::float32, DType::float16, DType::bfloat16}));
    GRAFT_TRY(prove_experts_go(layer_));
    GRAFT_TRY(stack_weights(m_.analysis(), layer_, dtype_, weights_));
    GRAFT_TRY(fit_kernel());
    const Value* logits = m_.exact() ? nullptr : find_logits();
    const Value* fused = logits ? routed_by_kernel(logits) : routed_by_graph();
    fused = build::cast(edit_, fused, m_.dtype(layer_.result));
    GRAFT_TRY(restore_shape(fused));
    return edit_.replace(layer_.result, fused);
  }

 private:
  bool is_quantized() const { return weights_.first.bits != 0; }

  Outcome fit_kernel() {
    const Ints widths = {layer_.hidden_size(), layer_.inner_size()};
    if (!is_quantized()) {
      if (takes_float_experts(m_.provider(), widths)) return Outcome::ok();
      return m_.decline("kernel-limit", "the target's MoE does not take the sizes {}", widths);
    }
    WeightStack &first = weights_.first, &second = weights_.second;
    const int64_t block_size =
        expert_block_size(m_.provider(), first.bits, std::gcd(first.block_size, second.block_size),
                          widths, first.zero_points || second.zero_points);
    if (block_size == 0 || (first.bits != 4 && first.bits != 8))
      return m_.decline("kernel-limit",
                        "the target's QMoE does not take {} bits with these blocks and zero points "
                        "in rows of {}",
                        first.bits, widths);
    first.cut_blocks(block_size);
    second.cut_blocks(block_size);
    return Outcome::ok();
  }

  // Null unless the kernel's own routing is the layer's.
  const Value* find_logits() const {
    Analysis& analysis = m_.analysis();
    const Value* choices = before_index_moves(analysis, layer_.choices);
    const Node* top_k = choices->output_slot() == 1 ? produced_by(choices, "TopK") : nullptr;
    const Shape* scores = top_k ? m_.shape(top_k->input(0)) : nullptr;
    if (!scores || !is_last_axis(analysis, top_k->int_or("axis", -1), top_k->input(0)) ||
        scores->back() != layer_.count || m_.shape(choices)->back() != layer_.k)
      return nullptr;
    const Value* shares =
        before_float_casts(analysis, before_reshapes(before_float_casts(analysis, layer_.shares)));
    const Node* reader = logits_reader(analysis, *top_k, shares);
    // Rounding the logits would change which experts are chosen.
    const Value* logits = reader ? before_widening(analysis, reader->input(0)) : nullptr;
    return logits && holds_every_value(dtype_, m_.dtype(logits)) ? logits : nullptr;
  }

  const Value* as_rows(const Value* value, int64_t width) const {
    const Shape* shape = m_.shape(value);
    const bool has_rows = shape && shape->size() == 2 && shape->back() == width;
    return has_rows ? value : build::reshape(edit_, value, {-1, width});
  }

  const Value* routed_by_kernel(const Value* logits) {
    assume_no_ties(edit_);
    const Shape& shape = *m_.shape(layer_.input);
    const bool fits = shape.size() == 3 && shape == *m_.shape(layer_.result);
    return kernel(fits ? layer_.input : as_rows(layer_.input, layer_.hidden_size()),
                  as_rows(logits, layer_.count), layer_.k);
  }

  // Each choice goes in as a token of its own, with logits that leave one expert. The kernel then
  // does the same products, and the graph weights them as it did before.
  const Value* routed_by_graph() {
    using namespace build;
    const int64_t hidden = layer_.hidden_size(), k = layer_.k;
    const Value* tokens = as_rows(layer_.input, hidden);
    if (k > 1)
      tokens =
          as_rows(edit_.op("Expand", {unsqueeze(edit_, tokens, {1}), edit_.ints({k, 1})}), hidden);

    const DType id_type = m_.dtype(layer_.choices);
    const bool are_ids = holds_ids(m_.analysis(), layer_.choices, layer_.count);
    const Value* choices = as_rows(layer_.choices, 1);
    if (!are_ids && layer_.gathers())
      choices =
          edit_.op("Mod", {choices, edit_.scalar(id_type, static_cast<double>(layer_.count))});
    Ints ids(static_cast<size_t>(layer_.count));
    std::iota(ids.begin(), ids.end(), 0);
    const Value* all = edit_.constant(Tensor::from_ints(DType::int64, {layer_.count}, ids));
    const Value* flags =
        cast(edit_, edit_.op("Equal", {cast(edit_, choices, DType::int64), all}), dtype_);

    const Value* results = kernel(tokens, flags, 1);
    if (!are_ids && !layer_.gathers())
      results = edit_.op("Mul", {results, reduce(edit_, "ReduceSum", flags, {1}, true)});
    const DType sum_type = m_.dtype(layer_.result);
    const Value* terms = edit_.op(
        "Mul", {cast(edit_, results, sum_type), cast(edit_, as_rows(layer_.shares, 1), sum_type)});
    return k == 1 ? terms
                  : reduce(edit_, "ReduceSum", reshape(edit_, terms, {-1, k, hidden}), {1}, false);
  }

  Attributes activation() const {
    const SwiGlu& swiglu = layer_.experts.front().activation;
    Attributes attributes = {{"activation_type", std::string("swiglu")},
                             {"swiglu_fusion", int64_t{1}}};
    const auto state = [&](const char* name, double number, double usual) {
      if (number != usual) attributes.push_back({name, static_cast<float>(number)});
    };
    state("activation_alpha", swiglu.alpha, 1);
    state("activation_beta", swiglu.beta, 0);
    state("swiglu_limit", swiglu.limit, HUGE_VAL);
    return attributes;
  }

  // The stack is named after the weight that it starts with, so that options can pick it.
  void add_weights(const WeightStack& stack, const Linear& source, const ExpertSlots& slots,
                   Inputs& inputs) {
    const auto add = [&](size_t slot, const std::optional<Tensor>& tensor, std::string_view role) {
      if (!tensor) return;
      const bool packs = stack.bits == 4 && tensor->dtype() == DType::uint8;
      inputs.resize(std::max(inputs.size(), slot + 1));
      inputs[slot] = edit_.constant(packs ? recipes::pack(*tensor, 4) : *tensor,
                                    text("{}.{}", source.weight.element.value->name, role));
    };
    add(slots.weights, stack.elements, "experts");
    add(slots.bias, stack.bias, "biases");
    add(slots.scales, stack.scales, "scales");
    add(slots.zero_points, stack.zero_points, "zero_points");
  }

  void add_format(Attributes& attributes) {
    const int64_t bits = weights_.first.bits;
    attributes.push_back({"expert_weight_bits", bits});
    attributes.push_back({"block_size", weights_.first.block_size});
    if (m_.provider() == "cuda") {
      attributes.push_back({"weights_prepacked", int64_t{0}});
      edit_.note_limit("newer-runtime",
                       "the cuda layout of QMoE does not load in ONNX Runtime 1.26");
    } else if (bits == 8 || m_.provider() == "webgpu") {
      edit_.approximate("rounded-activations",
                        "the target's kernel may round the input of these experts to 8 bits");
    }
    if (layer_.experts.front().down.node->int_or("accuracy_level", 0) > 1)
      edit_.approximate("accuracy-level", "the experts' accuracy_level is dropped");
  }

  const Value* kernel(const Value* tokens, const Value* logits, int64_t k) {
    Inputs inputs = {build::cast(edit_, tokens, dtype_), build::cast(edit_, logits, dtype_)};
    const auto& slots = is_quantized() ? qmoe::kLayers : moe::kLayers;
    add_weights(weights_.first, layer_.experts.front().gate, slots[0], inputs);
    add_weights(weights_.second, layer_.experts.front().down, slots[1], inputs);
    Attributes attributes = activation();
    attributes.push_back({"k", k});
    attributes.push_back({"normalize_routing_weights", int64_t{1}});
    if (is_quantized()) add_format(attributes);
    return edit_.op(is_quantized() ? qmoe::kOp : moe::kOp, inputs, std::move(attributes));
  }

  Outcome restore_shape(const Value*& fused) {
    const Shape& shape = *m_.shape(layer_.result);
    if (shape.size() == 2 || shape == *m_.shape(fused)) return Outcome::ok();
    Ints sizes;
    for (const Dim& size : shape) sizes.push_back(size.value().value_or(-1));
    if (std::ranges::count(sizes, -1) <= 1) {
      fused = build::reshape(edit_, fused, sizes);
    } else if (shape == *m_.shape(layer_.input)) {
      fused = edit_.op("Reshape", {fused, edit_.op("Shape", {layer_.input})});
    } else {
      return m_.decline("not-routed", "{} must have the shape of {}", m_.describe(layer_.result),
                        m_.describe(layer_.input));
    }
    return Outcome::ok();
  }

  Match& m_;
  Edit& edit_;
  const ExpertLayer& layer_;
  DType dtype_;
  LayerWeights weights_;
};

void fuse_or_decline(Rewriter& rewriter, const Node& site, const std::optional<Outcome>& reading,
                     const ExpertLayer& layer) {
  if (!reading) return;
  if (!*reading) return rewriter.decline(site, *reading);
  std::ignore = rewriter.rewrite(*layer.result->producer(), [&](Match& m, Edit& edit) {
    return ExpertFusion(m, edit, layer).stage();
  });
}

void fuse_layers_in(Rewriter& rewriter, const Graph& graph) {
  Analysis& analysis = rewriter.analysis();
  const bool gathers_matrices = std::ranges::any_of(graph.nodes(), [&](const Node* node) {
    const Shape* stack =
        node->is("Gather") || node->is("GatherND") ? analysis.shape(node->input(0)) : nullptr;
    return stack && to_ints(*stack) && stack->size() > 2;
  });
  for (const Node* node : graph.nodes()) {
    if (!gathers_matrices) break;
    if (!node->is_linked() || !(node->is("ReduceSum") || node->is("MatMul"))) continue;
    ExpertLayer layer;
    fuse_or_decline(rewriter, *node, read_gathered_layer(analysis, *node, layer), layer);
  }
  if (!rewriter.options().get<bool>("dense")) return;
  for (const Selection& selection : find_selections(analysis, graph)) {
    ExpertLayer layer;
    fuse_or_decline(rewriter, selection.site(), read_masked_layer(analysis, selection, layer),
                    layer);
  }
}

}  // namespace

Surgeon fuse_experts() {
  return {.name = "FuseExperts",
          .summary =
              "Makes a mixture of SwiGLU experts one MoE, or one QMoE if their weights are "
              "quantised, so that only the chosen experts run.",
          .options = {{"dense", OptionType::boolean, "true",
                       "Whether to fuse experts that all run for every token, besides those whose "
                       "weights are gathered. Calibration needs them apart."}},
          .declines = {"activation", "kernel-limit", "not-a-dense-layer", "not-routed",
                       "used-elsewhere", "weight-layout"},
          .run =
              [](Rewriter& rewriter) {
                for (const Graph* graph : rewritable_graphs(rewriter.model()))
                  if (!is_in_function(*graph)) fuse_layers_in(rewriter, *graph);
              },
          .traits = {.follows_accelerator = true}};
}

}  // namespace graft::surgeons
