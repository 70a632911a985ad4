#include "surgeons/moe/dense_layer.h"

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/interface.h"
#include "surgeons/moe/masked_sum.h"

namespace graft::surgeons {
namespace {

class LayerTracer {
 public:
  LayerTracer(Analysis& analysis, OpId projection) : analysis_(analysis), projection_(projection) {}

  /// Null unless some test leads to one of our projections.
  std::optional<Outcome> trace(const Selection& selection, DenseLayer& layer) {
    std::vector<Branch> branches;
    Outcome outcome = Outcome::ok();
    bool has_projection = false;
    for (const Node* test : selection.tests) {
      Outcome traced = trace_branch(analysis_, selection.selected, *test, branches.emplace_back());
      if (outcome) outcome = std::move(traced);
      has_projection |= branches.back().output && made_by(branches.back().output, projection_);
    }
    if (!has_projection) return std::nullopt;
    return outcome ? assemble(selection.selected, branches, layer) : outcome;
  }

 private:
  const Value* source(const Value* value) const { return before_float_casts(analysis_, value); }
  const Node* made_by(const Value* value, OpId op) const { return produced_by(source(value), op); }

  // The g of `Swish(g)` or `g * Sigmoid(g)`.
  const Value* silu_input(const Value* value) const {
    if (const Node* swish = made_by(value, "Swish"))
      return swish->float_or("alpha", 1) == 1 ? swish->input(0) : nullptr;
    if (const Node* quick = made_by(value, ms("QuickGelu")))
      return quick->float_or("alpha", 0) == 1 ? quick->input(0) : nullptr;
    const Node* product = made_by(value, "Mul");
    for (size_t slot = 0; product && slot < 2; ++slot)
      if (const Node* sigmoid = made_by(product->input(slot), "Sigmoid");
          sigmoid && source(sigmoid->input(0)) == source(product->input(1 - slot)))
        return sigmoid->input(0);
    return nullptr;
  }

  Outcome trace_expert(const Value* output, Expert& expert) const {
    expert.down = made_by(output, projection_);
    const Node* product = expert.down ? made_by(expert.down->input(0), "Mul") : nullptr;
    for (size_t slot = 0; product && slot < 2; ++slot) {
      expert.gate = made_by(silu_input(product->input(slot)), projection_);
      expert.up = made_by(product->input(1 - slot), projection_);
      if (expert.gate && expert.up) return Outcome::ok();
    }
    return untraced("{} is not down(silu(gate(h)) * up(h)) of three {}", output, projection_);
  }

  // The operand that a router's step takes each token's row from.
  const Value* row_source(const Node& node) const {
    const Shape* second = analysis_.shape(node.input(1));
    if (node.is("Add") || node.is("Mul")) {
      if (second && second->size() <= 1) return node.input(0);
      const Shape* first = analysis_.shape(node.input(0));
      return first && first->size() <= 1 ? node.input(1) : nullptr;
    }
    const bool by_rows = is_float_cast(analysis_, node) || node.is("Softmax") ||
                         node.is("Sigmoid") || node.is(projection_) ||
                         (node.is("MatMul") && second && second->size() == 2);
    return by_rows ? node.input(0) : nullptr;
  }

  // The fused operators broadcast nothing: each token needs a score for each expert.
  Outcome prove_scores_fit(const DenseLayer& layer) const {
    const Value* scores = layer.top_k->input(0);
    const Shape* shape = analysis_.shape(scores);
    std::optional<int64_t> width = shape && !shape->empty() ? shape->back().value() : std::nullopt;
    const Value* origin = scores;
    for (; origin && origin != source(layer.input()) && origin->producer();
         origin = row_source(*origin->producer())) {
      const Node& step = *origin->producer();
      if (!width && step.is(projection_)) width = step.int_or("N", 0);
      if (!width && step.is("MatMul") && row_source(step))
        width = analysis_.shape(step.input(1))->back().value().value_or(0);
    }
    if (width != std::ssize(layer.experts))
      return untraced("{} is not proved to score exactly the {} experts", scores,
                      layer.experts.size());
    const Shape* tokens = analysis_.shape(layer.input());
    if (origin == source(layer.input()) ||
        (shape && tokens && !tokens->empty() &&
         equal(Shape(shape->begin(), shape->end() - 1),
               Shape(tokens->begin(), tokens->end() - 1)) == Truth::yes))
      return Outcome::ok();
    return untraced("{} is not proved to have a row for each token of {}", scores, layer.input());
  }

  Outcome trace_selection(const Value* selected, DenseLayer& layer) const {
    while (selected->producer() && is_cast(*selected->producer()) &&
           bit_width(analysis_.dtype(selected)) >= 32)
      selected = selected->producer()->input(0);
    layer.top_k = selected->output_slot() == 1 ? produced_by(selected, "TopK") : nullptr;
    if (!layer.top_k ||
        !is_last_axis(analysis_, layer.top_k->int_or("axis", -1), layer.top_k->input(0)))
      return untraced("{} must be the indices of a TopK along the last axis", selected);
    const std::optional<Ints> k = analysis_.of(*layer.top_k).ints(1);
    layer.k = k && k->size() == 1 ? k->front() : layer.top_k->int_or("k", 0);
    if (layer.k <= 0) return untraced("the k of {} is not a positive constant", *layer.top_k);
    return prove_scores_fit(layer);
  }

  Outcome assemble(const Value* selected, std::vector<Branch>& branches, DenseLayer& layer) const {
    GRAFT_TRY(join_branches(analysis_, branches, layer.result));
    layer.routing_weights = branches.front().routing_weights;
    for (const Branch& branch : branches) {
      Expert& expert = layer.experts.emplace_back();
      GRAFT_TRY(trace_expert(branch.output, expert));
      for (const Node* first : {expert.gate, expert.up})
        if (!first->input(0) || source(first->input(0)) != source(layer.input()))
          return untraced("{} reads {}, and expert 0 reads {}", *first, first->input(0),
                          layer.input());
    }
    return trace_selection(selected, layer);
  }

  Analysis& analysis_;
  OpId projection_;
};

}  // namespace

void fuse_dense_layers(Rewriter& rewriter, const LayerFusion& fusion) {
  Analysis& analysis = rewriter.analysis();
  std::vector<std::pair<const Value*, StageLayer>> planned;
  for (const Selection& selection : find_selections(analysis, rewriter.model().graph())) {
    DenseLayer layer;
    StageLayer stage;
    std::optional<Outcome> outcome =
        LayerTracer(analysis, fusion.projection).trace(selection, layer);
    if (!outcome) continue;
    if (*outcome) outcome = fusion.plan(layer, stage);
    if (*outcome) {
      planned.emplace_back(layer.result, std::move(stage));
      continue;
    }
    const std::string message = text("the experts that {} selects cannot be fused: {}",
                                     selection.selected, outcome->reason().message);
    if (!fusion.may_stay_dense(outcome->reason())) throw Error(message, fusion.hint);
    rewriter.decline(selection.site(), *outcome);
    rewriter.warn(message);
  }

  for (size_t number = 0; number < planned.size(); ++number) {
    const Value* result = planned[number].first;
    rewrite_or_fail(rewriter, *result->producer(), [&](Match& m, Edit& edit) {
      const Value* fused = planned[number].second(edit, number);
      const bool is_typed = m.dtype(result) != DType::undefined;
      return edit.replace(result, is_typed ? build::cast(edit, fused, m.dtype(result)) : fused);
    });
  }
}

Tensor stacked(const std::vector<Tensor>& parts) {
  Ints shape = parts.front().shape();
  shape.insert(shape.begin(), std::ssize(parts));
  return Tensor::concat(parts, 0).reshaped(std::move(shape));
}

}  // namespace graft::surgeons
