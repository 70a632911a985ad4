#include "surgeons/moe/routing.h"

#include "graft/questions.h"
#include "graft/walk.h"

namespace graft::surgeons {

// A softmax over all logits whose k largest are divided by their sum is the same.
const Node* logits_reader(Analysis& analysis, const Node& top_k, const Value* weights) {
  const auto source = [&](const Value* value) { return before_float_casts(analysis, value); };
  const auto softmax_of = [&](const Value* value) {
    const Node* softmax = produced_by(source(value), "Softmax");
    if (!softmax) return softmax;
    const int64_t axis = softmax->int_or("axis", softmax->graph().opsets().version() < 13 ? 1 : -1);
    return is_last_axis(analysis, axis, softmax->input(0)) ? softmax : nullptr;
  };
  const Value* largest = top_k.output(0);
  if (!largest || top_k.int_or("largest", 1) != 1) return nullptr;
  if (const Node* softmax = softmax_of(weights))
    return source(softmax->input(0)) == largest ? &top_k : nullptr;
  const Node* ratio = produced_by(weights, "Div");
  const Node* sum = ratio ? produced_by(source(ratio->input(1)), "ReduceSum") : nullptr;
  const bool normalizes = sum && source(ratio->input(0)) == largest &&
                          source(sum->input(0)) == largest && sum->int_or("keepdims", 1) == 1 &&
                          reduces_last_axis(analysis, *sum);
  return normalizes ? softmax_of(top_k.input(0)) : nullptr;
}

void assume_no_ties(Edit& edit) {
  edit.assume("no-ties", "no token has equal logits for its last chosen expert and the next");
}

}  // namespace graft::surgeons
