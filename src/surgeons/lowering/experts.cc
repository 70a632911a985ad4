// MoE and QMoE. Every expert runs for every token, so that all shapes follow from the input's.
#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "recognition/nbits.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

using namespace build;

// Tokens are columns throughout, so that no weight has to be transposed.
class ExpertLowering {
 public:
  ExpertLowering(Match& m, Edit& edit, Vocabulary vocabulary)
      : m_(m),
        edit_(edit),
        node_(m.root()),
        vocabulary_(vocabulary),
        is_quantized_(node_.is(qmoe::kOp)),
        layers_(is_quantized_ ? qmoe::kLayers : moe::kLayers) {}

  Outcome run() {
    GRAFT_TRY(check_settings());
    GRAFT_TRY(read_sizes());
    const Value* x = node_.input(moe::kInput);
    const Value* tokens = transpose(edit_, reshape(edit_, x, {-1, hidden_}), {1, 0});
    const Value *inner = nullptr, *results = nullptr;
    GRAFT_TRY(activate(tokens, inner));
    GRAFT_TRY(project(layers_[1], hidden_, inner_, inner, results));
    const Value* sum = transpose(edit_, mix(results), {1, 0});
    const Shape* shape = m_.shape(x);
    if (!shape || shape->size() != 2) sum = edit_.op("Reshape", {sum, edit_.op("Shape", {x})});
    return replace_outputs(m_, edit_, {sum});
  }

 private:
  Outcome check_settings() {
    GRAFT_TRY(m_.prove_attributes_among(
        node_, {"k", "activation_type", "swiglu_fusion", "activation_alpha", "activation_beta",
                "swiglu_limit", "normalize_routing_weights", "use_sparse_mixer",
                "expert_weight_bits", "block_size", "quant_type", "weights_prepacked",
                "accuracy_level", "swiglu_limit_after_activation"}));
    GRAFT_TRY(prove_unset(m_, {"swiglu_limit_after_activation"}));
    GRAFT_TRY(prove_inputs(m_, {moe::kInput, moe::kLogits, layers_[0].weights, layers_[1].weights},
                           (is_quantized_ ? qmoe::kRouterWeights : layers_[2].bias) + 1));
    if (node_.int_or("use_sparse_mixer", 0) != 0 || node_.int_or("weights_prepacked", 0) > 0 ||
        node_.string_or("quant_type", "int") != "int")
      return m_.decline("unknown-attribute",
                        "graft lowers {} only with top-k routing, and plain floats or integers",
                        node_);
    if (node_.int_or("accuracy_level", 0) == 4)
      edit_.approximate("accuracy-level", "accuracy_level=4 is dropped");
    return read_float_type(m_, {moe::kInput, moe::kLogits}, dtype_);
  }

  Outcome read_sizes() {
    const int64_t bits = node_.int_or("expert_weight_bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
      return m_.decline("malformed", "{} cannot have codes of {} bits", node_, bits);
    per_element_ = is_quantized_ ? 8 / bits : 1;
    const Value* second = node_.input(layers_[1].weights);
    GRAFT_TRY(m_.prove_shape(second, "[_, _, _]"));
    const std::optional<Ints> sizes = to_ints(*m_.shape(second));
    if (!sizes) return m_.decline("unproven", "{} must have fixed sizes", m_.describe(second));
    count_ = (*sizes)[0];
    hidden_ = (*sizes)[1];
    inner_ = (*sizes)[2] * per_element_;
    k_ = node_.int_or("k", 1);
    if (k_ > 0 && k_ <= count_ && hidden_ > 0 && inner_ > 0) return Outcome::ok();
    return m_.decline("malformed", "{} cannot choose {} of {}", node_, k_, m_.describe(second));
  }

  // From `[columns, tokens]`, for all experts or for each, to `[experts, rows, tokens]`.
  Outcome project(const ExpertSlots& slots, int64_t rows, int64_t columns, const Value* x,
                  const Value*& y) {
    const Value* weights = node_.input(slots.weights);
    GRAFT_TRY(m_.prove_shape(weights, text("[{}, {}, {}]", count_, rows, columns / per_element_)));
    y = is_quantized_ && vocabulary_ == Vocabulary::provider
            ? quantized_products(slots, rows, columns, x)
            : nullptr;
    if (!y && is_quantized_)
      GRAFT_TRY(dequantize_experts(m_, edit_, slots, {count_, rows, columns}, weights));
    if (!y) y = edit_.op("MatMul", {cast(edit_, weights, dtype_), x});
    if (const Value* bias = node_.input(slots.bias))
      y = edit_.op("Add", {y, unsqueeze(edit_, bias, {2})});
    return Outcome::ok();
  }

  // The same by a MatMulNBits for each expert, whose weights have that very layout. Null if the
  // provider has none for them.
  const Value* quantized_products(const ExpertSlots& slots, int64_t rows, int64_t columns,
                                  const Value* x) {
    NBitsWeight all{count_ * rows, columns, 8 / per_element_, node_.int_or("block_size", 0)};
    const Shape* shape = m_.shape(x);
    if (!shape || !nbits::is_block_size(all.block_size) || columns % all.block_size != 0 ||
        m_.type(node_.input(slots.scales)) != Type{dtype_, Shape{count_, rows, all.blocks()}} ||
        !read_nbits_tensors(m_.analysis(), node_.input(slots.weights), node_.input(slots.scales),
                            node_.input(slots.zero_points), all))
      return nullptr;
    const bool is_shared = shape->size() == 2;
    const Value* by_token = transpose(edit_, is_shared ? unsqueeze(edit_, x, {0}) : x, {0, 2, 1});
    const Attributes format = {
        {"K", columns}, {"N", rows}, {"bits", all.bits}, {"block_size", all.block_size}};
    Inputs products;
    for (int64_t expert = 0; expert < count_; ++expert) {
      const auto own = [&](const Tensor& whole, const char* name) {
        return edit_.constant(whole.sliced(0, expert * rows, rows), name);
      };
      products.push_back(
          edit_.op(nbits::kOp,
                   {is_shared ? by_token : slice(edit_, by_token, 0, expert, expert + 1),
                    own(all.codes, "expert_codes"), own(all.scales, "expert_scales"),
                    all.zero_points ? own(*all.zero_points, "expert_zero_points") : nullptr},
                   format));
      if (!provider_makes(m_, products.back())) return nullptr;
    }
    return transpose(edit_, concat(edit_, products, 0), {0, 2, 1});
  }

  const Value* number(double value) const { return edit_.scalar(dtype_, value); }

  const Value* swish(const Value* x, float alpha) const {
    const Value* logit = alpha == 1 ? x : edit_.op("Mul", {x, number(alpha)});
    return edit_.op("Mul", {x, edit_.op("Sigmoid", {logit})});
  }

  const Value* swiglu(const Value* gate, const Value* up) const {
    if (const auto* limit = node_.find<float>("swiglu_limit")) {
      gate = edit_.op("Min", {gate, number(*limit)});
      up = edit_.op("Clip", {up, number(-*limit), number(*limit)});
    }
    if (const float beta = node_.float_or("activation_beta", 0); beta != 0)
      up = edit_.op("Add", {up, number(beta)});
    return edit_.op("Mul", {swish(gate, node_.float_or("activation_alpha", 1)), up});
  }

  Outcome activate(const Value* tokens, const Value*& y) {
    const std::string_view kind = node_.string_or("activation_type", "relu");
    const int64_t fusion = kind == "swiglu" ? node_.int_or("swiglu_fusion", 0) : 0;
    const bool has_third = node_.input(layers_[2].weights) != nullptr;
    if (kind == "swiglu" && (has_third ? fusion != 0 : fusion != 1 && fusion != 2))
      return m_.decline("malformed", "swiglu_fusion={} does not fit the inputs of {}", fusion,
                        node_);
    const Value* up = nullptr;
    GRAFT_TRY(project(layers_[0], fusion == 0 ? inner_ : 2 * inner_, hidden_, tokens, y));
    if (has_third) GRAFT_TRY(project(layers_[2], inner_, hidden_, tokens, up));
    if (fusion != 0) {
      const auto rows = [&](int64_t first, int64_t end) {
        return edit_.op("Slice", {y, edit_.ints({first}), edit_.ints({end}), edit_.ints({1}),
                                  edit_.ints({fusion == 1 ? 2 : 1})});
      };
      up = rows(fusion == 1 ? 1 : inner_, 2 * inner_);
      y = rows(0, fusion == 1 ? 2 * inner_ : inner_);
    }
    if (kind == "swiglu") {
      y = swiglu(y, up);
      return Outcome::ok();
    }
    if (kind == "relu") {
      y = edit_.op("Relu", {y});
    } else if (kind == "silu") {
      y = swish(y, 1);
    } else if (kind == "gelu") {
      y = standard_gelu(edit_, y, dtype_, true);
    } else if (kind != "identity") {
      return m_.decline("unknown-attribute", "graft does not know the activation {}", quote(kind));
    }
    if (up) y = edit_.op("Mul", {y, up});
    return Outcome::ok();
  }

  // The CPU's QMoE takes a softmax over the chosen logits whatever it is told. Only weights that
  // are marked as not prepacked can have been meant for the CUDA kernel, which obeys.
  bool normalizes() const {
    if (node_.int_or("normalize_routing_weights", 0) != 0) return true;
    if (!is_quantized_ || node_.input(qmoe::kRouterWeights)) return false;
    const bool as_on_cpu = node_.int_or("weights_prepacked", -1) != 0;
    edit_.note_limit("routing-weights",
                     text("with normalize_routing_weights=0, ONNX Runtime's CPU kernel for QMoE "
                          "normalises them and its CUDA kernel does not; the result follows {}",
                          as_on_cpu ? "the CPU" : "CUDA"));
    return as_on_cpu;
  }

  // The chosen results are gathered. Weighting the others by 0 would let their overflows through.
  const Value* mix(const Value* results) const {
    const Attributes across = {{"axis", int64_t{1}}};
    const Value* logits = reshape(edit_, node_.input(moe::kLogits), {-1, count_});
    const Node& top = edit_.node("TopK", {logits, edit_.ints({k_})}, across, {true, true});
    const auto chosen = [&](const Value* all) {
      return edit_.op("GatherElements", {all, top.output(1)}, across);
    };
    const Value* shares = nullptr;
    if (const Value* given = node_.input(qmoe::kRouterWeights)) {
      shares = chosen(reshape(edit_, given, {-1, count_}));
      if (normalizes())
        shares = edit_.op("Div", {shares, reduce(edit_, "ReduceSum", shares, {1}, true)});
    } else {
      shares = normalizes() ? edit_.op("Softmax", {top.output(0)}, across)
                            : chosen(edit_.op("Softmax", {logits}, across));
    }
    const auto by_choice = [&](const Value* x) {
      return unsqueeze(edit_, transpose(edit_, x, {1, 0}), {1});
    };
    // Not every provider moves int64.
    const Value* ids = vocabulary_ == Vocabulary::provider
                           ? cast(edit_, top.output(1), DType::int32)
                           : top.output(1);
    ids = edit_.op("Expand", {by_choice(ids), edit_.ints({hidden_, 1})});
    const Value* terms = edit_.op("Mul", {edit_.op("GatherElements", {results, ids}),
                                          by_choice(cast(edit_, shares, dtype_))});
    return reduce(edit_, "ReduceSum", terms, {0}, false);
  }

  Match& m_;
  Edit& edit_;
  const Node& node_;
  Vocabulary vocabulary_;
  bool is_quantized_;
  const std::array<ExpertSlots, 3>& layers_;
  DType dtype_ = {};
  int64_t per_element_ = 1;
  int64_t count_ = 0;
  int64_t k_ = 0;
  int64_t hidden_ = 0;
  int64_t inner_ = 0;
};

}  // namespace

Outcome mixture_of_experts(Match& m, Edit& edit) {
  return ExpertLowering(m, edit, Vocabulary::whole_opset).run();
}

Outcome fit_experts(Match& m, Edit& edit) {
  return ExpertLowering(m, edit, Vocabulary::provider).run();
}

}  // namespace graft::lowering
