#include "graft/questions.h"
#include "graft/recipes.h"
#include "graft/surgeon.h"
#include "graft/walk.h"
#include "ir/symbolic.h"
#include "ops/runtime_ops.h"

namespace graft::surgeons {
namespace {

// An Add of one constant float32 vector to every token.
struct BiasAdd {
  const Node* sum;
  const Value* tokens;
  const Value* bias;
};

std::optional<BiasAdd> read_bias_add(Analysis& analysis, const Node* sum) {
  for (size_t slot = 0; sum && sum->is("Add") && slot < 2; ++slot) {
    const std::optional<Shape>& shape = type_of(analysis, sum->input(slot)).shape;
    const Tensor* bias = constant_of(analysis, sum->input(1 - slot));
    if (shape && shape->size() == 3 && bias && bias->dtype() == DType::float32 &&
        bias->size() > 0 && bias->shape().size() == 1 && shape->back() == bias->size())
      return BiasAdd{sum, sum->input(slot), sum->input(1 - slot)};
  }
  return std::nullopt;
}

std::optional<BiasAdd> bias_of_input(Analysis& analysis, const Node& attention, size_t slot) {
  const Value* input = attention.input(slot);
  return input && sole_reader(input) == &attention ? read_bias_add(analysis, input->producer())
                                                   : std::nullopt;
}

// The keys' bias adds one number to all scores of a query, which the softmax takes off again.
void drop_key_bias(Rewriter& rewriter, const Node& attention, const BiasAdd& keys) {
  std::ignore = rewriter.rewrite(attention, [&](Match&, Edit& edit) {
    Inputs inputs = attention.inputs();
    inputs[mha::kKey] = keys.tokens;
    return edit.replace(attention, edit.copy_of(attention, inputs));
  });
}

// A query's weights add up to 1, so the values' bias comes out as it went in.
void fold_value_bias(Rewriter& rewriter, const Node& attention, const BiasAdd& values) {
  Analysis& analysis = rewriter.analysis();
  // That takes a key. Keys that are no fewer than the queries run out only with them.
  const Dim& keys = (*type_of(analysis, values.tokens).shape)[1];
  const std::optional<Shape>& queries = type_of(analysis, attention.input(mha::kQuery)).shape;
  if (!proved_at_most(1, keys) &&
      !(queries && queries->size() == 3 && proved_at_most((*queries)[1], keys)))
    return;
  const Node* product = sole_reader(attention.output());
  if (!product || !product->is("MatMul") || product->input(0) != attention.output()) return;
  const Tensor* weight = constant_of(analysis, product->input(1));
  const Tensor& bias = *constant_of(analysis, values.bias);
  const std::optional<BiasAdd> after = read_bias_add(analysis, sole_reader(product->output()));
  // A bias that other nodes read would be stored twice.
  if (!weight || !after || after->tokens != product->output() || after->bias->uses().size() > 1 ||
      weight->dtype() != DType::float32 || weight->shape().size() != 2 ||
      weight->shape()[0] != bias.size())
    return;
  std::ignore = rewriter.rewrite(*after->sum, [&](Match& m, Edit& edit) {
    using namespace recipes;
    const Tensor terms = apply(Binary::multiply, weight->transposed({1, 0}), bias);
    const Tensor moved = reduce(Reduction::sum, terms, 1).reshaped({weight->shape()[1]});
    const Tensor joined = apply(Binary::add, *m.constant(after->bias), moved);
    Inputs inputs = attention.inputs();
    inputs[mha::kValue] = values.tokens;
    const Value* bare = edit.copy_of(attention, inputs).output();
    const Value* projected = edit.copy_of(*product, {bare, product->input(1)}).output();
    return edit.replace(after->sum->output(),
                        edit.op("Add", {projected, edit.constant(joined, after->bias->name)}));
  });
}

void fold_biases(Rewriter& rewriter, const Node& attention) {
  // A cache holds keys and values with their biases.
  if (attention.input_count() > mha::kPastKey || attention.output_count() != 1 ||
      !attention.output())
    return;
  Analysis& analysis = rewriter.analysis();
  if (const auto keys = bias_of_input(analysis, attention, mha::kKey))
    drop_key_bias(rewriter, attention, *keys);
  else if (const auto values = bias_of_input(analysis, attention, mha::kValue))
    fold_value_bias(rewriter, attention, *values);
}

}  // namespace

Surgeon fold_attention_biases() {
  return {.name = "FoldAttentionBiases",
          .summary =
              "Drops the bias of a MultiHeadAttention's keys, which changes no result, and moves "
              "that of its values into the projection behind it.",
          .run = Surgeon::visiting({{{mha::kOp}, fold_biases}})};
}

}  // namespace graft::surgeons
