#include <algorithm>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "surgeons/moe/dense_layer.h"

namespace graft::surgeons {
namespace {

constexpr std::string_view kDomain = "pkg.nxrt";
constexpr OpId kMatMul("BlockQuantizedMatMul", kDomain);
constexpr OpId kMoE("BlockQuantizedMoE", kDomain);

namespace block_moe {
enum Slot : uint8_t { kInput, kChoices, kFc1, kFc2 = 4, kFc3 = 6, kRoutingWeights = 8 };
}  // namespace block_moe

struct BlockFormat {
  std::string_view name;
  int64_t values;
  int64_t bytes;
};

constexpr BlockFormat kFormats[] = {
    {"mxfp4", 32, 17},    {"iq4_nl", 32, 18}, {"iq4_xs", 256, 136}, {"iq3_s", 256, 110},
    {"iq3_xxs", 256, 98}, {"iq2_s", 256, 82}, {"iq2_xs", 256, 74},  {"iq2_xxs", 256, 66},
    {"iq1_m", 256, 56},   {"iq1_s", 256, 50},
};

/// One projection of all the experts.
struct Bank {
  std::string format;
  std::vector<Tensor> weights;
};

Outcome add_to_bank(Analysis& analysis, const Node& node, int64_t rows, int64_t depth, Bank& bank) {
  for (const Attribute& attribute : node.attributes)
    if (attribute.name != "K" && attribute.name != "N" && attribute.name != "format" &&
        attribute.name != "block_layout_version")
      return mismatch("{} has the unknown attribute {}", node, quote(attribute.name));
  for (size_t slot = 2; slot < node.input_count(); ++slot)
    if (node.input(slot)) return mismatch("{} has a bias", node);
  const std::string_view name = node.string_or("format", "");
  const auto* format = std::ranges::find(kFormats, name, &BlockFormat::name);
  if (format == std::end(kFormats) || node.int_or("block_layout_version", 1) != 1)
    return mismatch("{} has the format {} in layout {}, which is not known", node, quote(name),
                    node.int_or("block_layout_version", 1));
  if (bank.weights.empty()) bank.format = name;
  if (name != bank.format)
    return mismatch("{} has the format {}, and expert 0 has {}", node, name, bank.format);
  const Tensor* weight = analysis.constant(node.input(1));
  if (!weight) return mismatch("{} must be a constant", node.input(1));
  const Ints shape = {rows, depth / format->values + (depth % format->values > 0), format->bytes};
  if (node.int_or("N", 0) != rows || node.int_or("K", 0) != depth ||
      weight->dtype() != DType::uint8 || weight->shape() != shape)
    return mismatch("{} must have N = {}, K = {} and a uint8{} weight", node, rows, depth, shape);
  bank.weights.push_back(*weight);
  return Outcome::ok();
}

// Whether the weights are computed slot by slot from what the TopK chose, or have its shape.
bool has_weight_per_choice(Analysis& analysis, const DenseLayer& layer) {
  const Shape* weights = analysis.shape(layer.routing_weights);
  const Shape* choices = analysis.shape(layer.top_k->output(1));
  if (weights && choices) return equal(*weights, *choices) == Truth::yes;
  const Value* value = layer.routing_weights;
  if (const Node* softmax = produced_by(value, "Softmax"))
    value = before_float_casts(analysis, softmax->input(0));
  return value == layer.top_k->output(0);
}

struct BlockFusion {
  DenseLayer layer;
  Bank gate = {}, up = {}, down = {};

  const Value* operator()(Edit& edit, size_t number) const {
    const auto filled = [&](const Value* shape, double element) {
      return edit.op("ConstantOfShape", {shape},
                     {{"value", Tensor::from_reals(DType::float32, {1}, {element})}});
    };
    const Value* choices = build::reshape(edit, layer.top_k->output(1), {-1, layer.k});
    const Value* shape = edit.op("Shape", {choices});
    const Value* zeros = filled(
        build::concat(
            edit, {build::slice(edit, shape, 0, 0, 1), edit.ints({std::ssize(layer.experts)})}, 0),
        0);
    const auto scattered = [&](const Value* per_choice) {
      return edit.op("ScatterElements", {zeros, choices, per_choice}, {{"axis", int64_t{1}}});
    };
    const auto constant = [&](int bank, const std::vector<Tensor>& weights) {
      return edit.constant(stacked(weights),
                           text("bqmoe.layer{}.fc{}_experts_weights", number, bank));
    };

    const bool joined = gate.format == up.format;
    std::vector<Tensor> first = gate.weights;
    for (size_t e = 0; joined && e < first.size(); ++e)
      first[e] = Tensor::concat({first[e], up.weights[e]}, 0);
    Inputs inputs(block_moe::kRoutingWeights + 1);
    inputs[block_moe::kInput] = layer.input();
    inputs[block_moe::kChoices] = scattered(filled(shape, 1));
    inputs[block_moe::kFc1] = constant(1, first);
    inputs[block_moe::kFc2] = constant(2, down.weights);
    if (!joined) inputs[block_moe::kFc3] = constant(3, up.weights);
    inputs[block_moe::kRoutingWeights] = scattered(build::reshape(
        edit, build::cast(edit, layer.routing_weights, DType::float32), {-1, layer.k}));

    Attributes attributes = {{"k", layer.k},
                             {"activation_type", std::string("swiglu")},
                             {"normalize_routing_weights", int64_t{0}},
                             {"swiglu_fusion", int64_t{joined ? 2 : 0}},
                             {"format", gate.format}};
    if (is_mixed()) {
      attributes.push_back({"block_layout_version", int64_t{2}});
      attributes.push_back({"fc1_format", gate.format});
      attributes.push_back({"fc2_format", down.format});
      if (!joined) attributes.push_back({"fc3_format", up.format});
    }
    const Value* fused = edit.op(kMoE, inputs, std::move(attributes));
    // No schema says so, but the result has the type of the input.
    edit.analysis().inherit(fused, layer.input());
    return fused;
  }

  bool is_mixed() const { return gate.format != up.format || gate.format != down.format; }
};

void fuse_block_quantized_layers(Rewriter& rewriter) {
  const Options& options = rewriter.options();
  const auto plan = [&](const DenseLayer& layer, StageLayer& stage) -> Outcome {
    Analysis& analysis = rewriter.analysis();
    if (!has_weight_per_choice(analysis, layer))
      return Outcome::declined("not-a-dense-layer",
                               text("{} is not proved to have the shape of {}",
                                    layer.routing_weights, layer.top_k->output(1)));
    BlockFusion fusion{layer};
    const int64_t hidden = layer.experts.front().gate->int_or("K", 0);
    const int64_t inner = layer.experts.front().gate->int_or("N", 0);
    for (const Expert& expert : layer.experts) {
      GRAFT_TRY(add_to_bank(analysis, *expert.gate, inner, hidden, fusion.gate));
      GRAFT_TRY(add_to_bank(analysis, *expert.up, inner, hidden, fusion.up));
      GRAFT_TRY(add_to_bank(analysis, *expert.down, hidden, inner, fusion.down));
    }
    if (fusion.is_mixed() && !options.get<bool>("_allow_perproj_v2_schema"))
      return mismatch("gate, up and down have the formats {}, {} and {}, and must have one",
                      fusion.gate.format, fusion.up.format, fusion.down.format);
    stage = std::move(fusion);
    return Outcome::ok();
  };
  fuse_dense_layers(
      rewriter,
      {kMatMul, plan, [&](const Outcome::Reason&) { return options.get<bool>("allow_dense_moe"); },
       "allow_dense_moe=true keeps such a layer as it is"});
}

}  // namespace

Surgeon fuse_block_quantized_moe() {
  return {
      .name = "FuseBlockQuantizedMoE",
      .summary =
          "Fuses GGUF-format experts that all run for every token into one BlockQuantizedMoE. Only "
          "the runtime called nxrt has that operator.",
      .options =
          {{"allow_dense_moe", OptionType::boolean, "false",
            "Keep a layer that cannot be fused, with a warning, and do not fail."},
           {"_allow_perproj_v2_schema", OptionType::boolean, "false",
            "Experimental: let an expert's three projections each have a format of their own."}},
      .declines = {"not-a-dense-layer", "weight-layout"},
      .run = fuse_block_quantized_layers};
}

}  // namespace graft::surgeons
