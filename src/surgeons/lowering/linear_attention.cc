// LinearAttention, as a Scan over the tokens that carries one matrix for each head.
#include <algorithm>
#include <cmath>

#include "analysis/analysis.h"
#include "ops/compiling_providers.h"
#include "surgeons/lowering/fitting.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

// Each adds about a dozen nodes to a layer.
constexpr int64_t kMostUnrolledTokens = 256;

class RecurrenceLowering {
 public:
  RecurrenceLowering(Match& m, Edit& edit) : m_(m), edit_(edit), node_(m.root()) {}

  Outcome run(bool may_unroll) {
    GRAFT_TRY(read_settings());
    GRAFT_TRY(read_sizes());
    const float given = node_.float_or("scale", 0);
    const double scale = given != 0 ? given : 1 / std::sqrt(static_cast<double>(key_size_));
    const int64_t group = std::max<int64_t>(query_heads_ / heads_, 1);
    const Value* queries = by_token(kQuery, query_heads_ / group, group, key_size_);
    Inputs inputs = {first_state(), edit_.op("Mul", {queries, edit_.scalar(kWorkingType, scale)}),
                     by_token(kKey, key_heads_, 1, key_size_),
                     by_token(kValue, heads_, 1, value_size_)};
    if (decays_) inputs.push_back(edit_.op("Exp", {by_token(kDecay, heads_, decay_size_, 1)}));
    if (corrects_) inputs.push_back(by_token(kBeta, beta_heads_, 1, 1));

    const int64_t tokens = static_size(edit_, node_.input(kQuery), 1).value_or(0);
    const auto [state, results] = may_unroll && tokens > 0 && tokens <= kMostUnrolledTokens
                                      ? unrolled(inputs, tokens)
                                      : scanned(inputs);
    const Value* y = build::reshape(edit_, build::transpose(edit_, results, {1, 0, 2, 3, 4}),
                                    {0, 0, heads_ * group * value_size_});
    const DType past_type = m_.dtype(node_.input(kPast));
    return replace_outputs(
        m_, edit_,
        {build::cast(edit_, y, dtype_),
         build::cast(edit_, state, past_type == DType::undefined ? dtype_ : past_type)});
  }

 private:
  enum Slot : uint8_t { kQuery, kKey, kValue, kPast, kDecay, kBeta, kSlotCount };
  struct Progress {
    const Value* state;
    const Value* results;
  };
  // The state sums over all tokens, so the kernels keep it in this type too.
  static constexpr DType kWorkingType = DType::float32;

  Outcome read_settings() {
    GRAFT_TRY(m_.prove_attributes_among(node_, {"chunk_size", "kv_num_heads", "q_num_heads",
                                                "scale", "state_window", "update_rule"}));
    GRAFT_TRY(prove_unset(m_, {"state_window"}));
    const std::string_view rule = node_.string_or("update_rule", "gated_delta");
    decays_ = rule == "gated" || rule == "gated_delta";
    corrects_ = rule == "delta" || rule == "gated_delta";
    if (!decays_ && !corrects_ && rule != "linear")
      return m_.decline("malformed", "{} has no update rule {}", node_, quote(rule));
    GRAFT_TRY(prove_inputs(m_, {kQuery, kKey, kValue}, kSlotCount));
    if (decays_) GRAFT_TRY(prove_inputs(m_, {kDecay}, kSlotCount));
    if (corrects_) GRAFT_TRY(prove_inputs(m_, {kBeta}, kSlotCount));
    GRAFT_TRY(read_count(m_, "q_num_heads", query_heads_));
    GRAFT_TRY(read_count(m_, "kv_num_heads", heads_));
    return read_float_type(m_, {kQuery, kKey, kValue}, dtype_);
  }

  // An input's width, in parts of that size.
  Outcome read_parts(Slot slot, int64_t divisor, int64_t& quotient) {
    const Value* x = node_.input(slot);
    GRAFT_TRY(m_.prove_shape(x, "[_, _, _]"));
    const std::optional<int64_t> width = static_size(edit_, x, 2);
    if (!width) return m_.decline("unproven", "{} must have a fixed width", m_.describe(x));
    quotient = *width / divisor;
    if (quotient > 0 && *width % divisor == 0) return Outcome::ok();
    return m_.decline("malformed", "{} is not a multiple of {} wide", m_.describe(x), divisor);
  }

  Outcome read_sizes() {
    GRAFT_TRY(read_parts(kQuery, query_heads_, key_size_));
    GRAFT_TRY(read_parts(kKey, key_size_, key_heads_));
    GRAFT_TRY(read_parts(kValue, heads_, value_size_));
    if (decays_) GRAFT_TRY(read_parts(kDecay, heads_, decay_size_));
    if (corrects_) GRAFT_TRY(read_parts(kBeta, 1, beta_heads_));
    if (std::max(heads_, query_heads_) % std::min(heads_, query_heads_) == 0 &&
        heads_ % key_heads_ == 0 && (decay_size_ == 1 || decay_size_ == key_size_) &&
        (beta_heads_ == 1 || beta_heads_ == heads_))
      return Outcome::ok();
    return m_.decline("malformed", "the inputs of {} do not fit its {} heads", node_, heads_);
  }

  // As `[tokens, batch, heads, rows, columns]`. A single head is left to broadcasting.
  const Value* by_token(Slot slot, int64_t heads, int64_t rows, int64_t columns) const {
    using namespace build;
    const Value* x = transpose(edit_, cast(edit_, node_.input(slot), kWorkingType), {1, 0, 2});
    if (heads == 1 || heads == heads_) return reshape(edit_, x, {0, 0, heads, rows, columns});
    x = edit_.op("Expand",
                 {reshape(edit_, x, {0, 0, heads, 1, columns}), edit_.ints({heads_ / heads, 1})});
    return reshape(edit_, x, {0, 0, heads_, rows, columns});
  }

  const Value* first_state() const {
    if (node_.input(kPast)) return build::cast(edit_, node_.input(kPast), kWorkingType);
    const Value* sizes = join_sizes(edit_, {build::size_of(edit_, node_.input(kQuery), 0),
                                            edit_.ints({heads_, key_size_, value_size_})});
    return edit_.op("ConstantOfShape", {sizes});
  }

  // `inputs` are the state, and one token's query, key, value, and decay and beta if there are any.
  template <class Stage>
  Progress advance(Stage& stage, const Inputs& inputs) const {
    const Value *state = inputs[0], *key = inputs[2], *value = inputs[3];
    if (decays_) state = stage.op("Mul", {state, inputs[4]});
    if (corrects_) {
      const Value* error = stage.op("Sub", {value, stage.op("MatMul", {key, state})});
      value = stage.op("Mul", {error, inputs.back()});
    }
    const Value* column = stage.op("Transpose", {key}, {{"perm", Ints{0, 1, 3, 2}}});
    state = stage.op("Add", {state, stage.op("Mul", {column, value})});
    return {state, stage.op("MatMul", {inputs[1], state})};
  }

  Progress scanned(const Inputs& inputs) const {
    const Node& scan =
        edit_.node("Scan", inputs, {{"num_scan_inputs", std::ssize(inputs) - 1}}, {true, true});
    Edit::Subgraph body = edit_.subgraph(scan, "body", "token");
    const Type matrices = {kWorkingType, Shape(4, Dim::blank())};
    Inputs own;
    for (const char* name : {"state", "query", "key", "value"})
      own.push_back(body.input(name, matrices));
    if (decays_) own.push_back(body.input("decay", matrices));
    if (corrects_) own.push_back(body.input("beta", matrices));
    const Progress next = advance(body, own);
    body.output(next.state, matrices);
    body.output(next.results, matrices);
    return {scan.output(0), scan.output(1)};
  }

  Progress unrolled(const Inputs& inputs, int64_t tokens) const {
    using namespace build;
    Inputs own = inputs, results;
    for (int64_t token = 0; token < tokens; ++token) {
      for (size_t slot = 1; slot < inputs.size(); ++slot)
        own[slot] = squeeze(edit_, slice(edit_, inputs[slot], 0, token, token + 1), {0});
      const Progress next = advance(edit_, own);
      own[0] = next.state;
      results.push_back(unsqueeze(edit_, next.results, {0}));
    }
    return {own[0], concat(edit_, results, 0)};
  }

  Match& m_;
  Edit& edit_;
  const Node& node_;
  DType dtype_ = {};
  bool decays_ = false;
  bool corrects_ = false;
  /// Of the state and the values.
  int64_t heads_ = 0;
  int64_t query_heads_ = 0;
  int64_t key_heads_ = 0;
  int64_t beta_heads_ = 1;
  int64_t key_size_ = 0;
  int64_t value_size_ = 0;
  int64_t decay_size_ = 1;
};

}  // namespace

Outcome linear_attention(Match& m, Edit& edit) {
  return RecurrenceLowering(m, edit).run(provider_compiles(m.provider()));
}

Outcome fit_linear_attention(Match& m, Edit& edit) {
  return RecurrenceLowering(m, edit).run(provider_compiles(provider_of(m)));
}

}  // namespace graft::lowering
