// The head of a language model treats each position by itself, so it can be given just one.
#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "recognition/nbits.h"
#include "rewrite/build.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

constexpr int64_t kPositions = 1;
constexpr int64_t kOpsetWithNegativeIndices = 11;
constexpr int64_t kOpsetWithBatchedGather = 12;

/// All that lies between the hidden states [batch, positions, width] and an output.
struct Head {
  const Value* hidden = nullptr;
  const Node* product = nullptr;
  /// The product's result with three axes. A Gemm's has been through a Reshape.
  const Value* projected = nullptr;
  /// What follows that, in the graph's order.
  std::vector<const Node*> tail = {};
};

bool has_rank(Analysis& analysis, const Value* value, size_t rank) {
  const Shape* shape = analysis.shape(value);
  return shape && shape->size() == rank;
}

// In a broadcast, the positions meet the last axis but one.
bool is_same_at_each_position(Analysis& analysis, const Value* value) {
  const Shape* shape = analysis.shape(value);
  return shape && (shape->size() < 2 || (*shape)[shape->size() - 2].value() == 1);
}

bool keeps_positions_apart(Analysis& analysis, const Node& node) {
  if (!has_rank(analysis, node.output(), 3)) return false;
  if (node.is("Identity") || has_trait(node.op(), Trait::elementwise)) return true;
  const NodeFacts facts = analysis.of(node);
  if (node.is("Softmax") || node.is("LogSoftmax"))
    return facts.axis(facts.opset() < 13 ? 1 : -1) == 2;
  const auto slices = node.is("Slice") ? facts.slices() : std::nullopt;
  return slices && std::ranges::all_of(*slices, [](const AxisSlice& s) { return s.axis == 2; });
}

// A Gemm has a row for each position of each sequence, and a Reshape on either side.
std::optional<Head> gemm_giving(Analysis& analysis, const Value* value) {
  const Node* unfolding = produced_by(value, "Reshape");
  const Node* gemm = unfolding ? produced_by(unfolding->input(0), "Gemm") : nullptr;
  const Node* folding = gemm && gemm->input(0) ? gemm->input(0)->producer() : nullptr;
  if (!folding || !only_reshapes(*folding) || gemm->int_or("transA", 0) != 0) return std::nullopt;
  const Value* hidden = folding->input(0);
  if (!has_rank(analysis, hidden, 3) || !has_rank(analysis, gemm->input(0), 2) ||
      (gemm->input(2) && !is_same_at_each_position(analysis, gemm->input(2))))
    return std::nullopt;
  const Shape& result = *analysis.shape(value);
  const Shape rows = {result[0], result[1], analysis.shape(gemm->input(0))->back()};
  if (equal(*analysis.shape(hidden), rows) != Truth::yes) return std::nullopt;
  return Head{hidden, gemm, value};
}

std::optional<Head> product_giving(Analysis& analysis, const Value* value) {
  const Node* node = value->producer();
  if (!node || !has_rank(analysis, value, 3)) return std::nullopt;
  if (node->is(nbits::kOp) || (node->is("MatMul") && has_rank(analysis, node->input(1), 2)))
    return Head{node->input(0), node, value};
  return gemm_giving(analysis, value);
}

// Whatever differs from position to position has to come from one product.
Outcome find_head(Analysis& analysis, const Value* output, Head& head) {
  if (!analysis.shape(output))
    return Outcome::declined("unproven", text("{} must have three axes, but {}", output,
                                              analysis.explain_unknown(output)));
  if (is_same_at_each_position(analysis, output))
    return Outcome::declined("one-position", text("{} already has only one position", output));
  std::vector<const Node*> tail;
  std::unordered_set<const Value*> seen = {output};
  for (Inputs pending = {output}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    const Node* node = value->producer();
    if (const auto found = product_giving(analysis, value); found && !head.product) {
      head = *found;
      continue;
    }
    if (!node || !keeps_positions_apart(analysis, *node))
      return Outcome::declined(
          "no-head",
          text("{} is not computed position by position from one product with a matrix",
               value == output ? text("{}", value) : text("{}, a part of {},", value, output)));
    tail.push_back(node);
    for (size_t slot = 0; slot < (node->is("CastLike") ? 1 : node->input_count()); ++slot) {
      const Value* operand = node->input(slot);
      if (operand && !is_same_at_each_position(analysis, operand) && seen.insert(operand).second)
        pending.push_back(operand);
    }
  }
  if (!head.product)
    return Outcome::declined("no-head", text("{} comes from no product with a matrix", output));
  std::ranges::sort(tail, [](const Node* a, const Node* b) { return a->precedes(*b); });
  head.tail = std::move(tail);
  return Outcome::ok();
}

// Another reader would keep the product for all positions alive, and nothing would be saved.
Outcome prove_serves_only(Match& m, const Head& head, const Value* output) {
  GRAFT_TRY(m.prove_single_use(output));
  if (head.projected != head.product->output())
    GRAFT_TRY(m.prove_single_use(head.product->output()));
  const std::unordered_set<const Node*> tail(head.tail.begin(), head.tail.end());
  Inputs inner = {head.projected};
  for (const Node* node : head.tail) inner.push_back(node->output());
  for (const Value* value : inner)
    for (const Use& use : value->uses())
      if (value != output && !tail.contains(use.node))
        return m.decline("used-elsewhere", "{} is also needed at every position", value);
  return Outcome::ok();
}

const Value* at_last_real_token(Edit& edit, const Value* hidden, const Value* mask) {
  const Value* from_end = edit.op("Neg", {build::size_of(edit, hidden, kPositions)});
  const Value* of_new_tokens =
      edit.op("Slice", {mask, from_end, edit.ints({INT64_MAX}), edit.ints({kPositions})});
  const Value* is_real =
      build::cast(edit, build::cast(edit, of_new_tokens, DType::boolean), DType::float32);
  const Value* last =
      edit.op("ArgMax", {is_real}, {{"axis", kPositions}, {"select_last_index", int64_t{1}}});
  return edit.op("GatherND", {hidden, build::unsqueeze(edit, last, {2})},
                 {{"batch_dims", int64_t{1}}});
}

const Value* rebuild(Edit& edit, const Head& head, const Value* hidden, const Value* output) {
  const bool is_flat = head.projected != head.product->output();
  Inputs operands = head.product->inputs();
  operands[0] = is_flat ? build::squeeze(edit, hidden, {kPositions}) : hidden;
  const Value* product = edit.copy_of(*head.product, operands).output();
  std::unordered_map<const Value*, const Value*> copies;
  copies[head.projected] = is_flat ? build::unsqueeze(edit, product, {kPositions}) : product;
  for (const Node* node : head.tail) {
    operands = node->inputs();
    for (const Value*& operand : operands)
      if (const auto copy = copies.find(operand); copy != copies.end()) operand = copy->second;
    copies[node->output()] = edit.copy_of(*node, operands).output();
  }
  return copies.at(output);
}

// ONNX Runtime GenAI learns from the declared 1 that there is only one position.
Type with_one_position(Type declared, const Type& inferred) {
  if (declared.dtype == DType::undefined) declared.dtype = inferred.dtype;
  if (!declared.shape || declared.shape->size() != 3) declared.shape = declarable(inferred).shape;
  declared.shape.value().at(kPositions) = 1;
  return declared;
}

const Value* padding_mask(Rewriter& rewriter) {
  const auto* name = rewriter.options().find<std::string>("padding_mask");
  if (!name) return nullptr;
  const Value* mask = find_input(rewriter.model().graph(), *name);
  if (!mask || !has_rank(rewriter.analysis(), mask, 2))
    throw Error(text("the model has no input {} of shape [batch, tokens]", quote(*name)));
  return mask;
}

void shorten(Rewriter& rewriter, size_t slot, const Head& head, const Value* mask) {
  const Graph& graph = rewriter.model().graph();
  const Value* output = graph.sink().input(slot);
  const std::string name = output->name;
  const Outcome outcome = rewriter.rewrite(*head.product, [&](Match& m, Edit& edit) {
    GRAFT_TRY(prove_serves_only(m, head, output));
    const int64_t oldest = mask ? kOpsetWithBatchedGather : kOpsetWithNegativeIndices;
    if (m.opset() < oldest) return m.decline("opset", "it needs opset {} or later", oldest);
    const Value* hidden =
        mask ? at_last_real_token(edit, head.hidden, mask)
             : edit.op("Gather", {head.hidden, edit.ints({-1})}, {{"axis", kPositions}});
    edit.set_output(slot, rebuild(edit, head, hidden, output),
                    with_one_position(graph.output_declarations[slot].type, m.type(output)));
    if (mask) {
      edit.assume(
          "last-real-position",
          text("{} holds only each row's last new token that {} marks as real", output, mask));
    } else {
      edit.assume("last-position", text("{} holds only the last position, even in a row that ends "
                                        "in padding",
                                        output));
    }
    return Outcome::ok();
  });
  if (!outcome) return;
  restructure_model(rewriter, [&](Edit& edit) {
    edit.rename_output(graph.sink().input(slot), name);
    edit.count_as(0);
  });
}

/// The slots of the outputs that may be logits.
std::vector<size_t> candidate_slots(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  const auto* name = rewriter.options().find<std::string>("output_name");
  if (name && !find_output(graph, *name))
    throw Error(text("the model has no output {}", quote(*name)));
  std::vector<size_t> slots;
  for (size_t slot = 0; slot < graph.sink().input_count(); ++slot) {
    const Value* output = graph.sink().input(slot);
    const Shape* shape = rewriter.analysis().shape(output);
    if ((!name || output->name == *name) && (!shape || shape->size() == 3)) slots.push_back(slot);
  }
  return slots;
}

void keep_last_position(Rewriter& rewriter) {
  const Node& sink = rewriter.model().graph().sink();
  const Value* mask = padding_mask(rewriter);
  std::vector<size_t> rivals;
  std::optional<Head> found;
  std::vector<Outcome> obstacles;
  for (const size_t slot : candidate_slots(rewriter)) {
    Head head;
    const Outcome outcome = find_head(rewriter.analysis(), sink.input(slot), head);
    // Logits that are short already must not leave another output to be taken for them.
    if (outcome || outcome.reason().code == "one-position") rivals.push_back(slot);
    if (outcome) {
      found = std::move(head);
    } else {
      obstacles.push_back(outcome);
    }
  }
  if (found && rivals.size() == 1) {
    shorten(rewriter, rivals[0], *found, mask);
    return;
  }
  if (found) {
    obstacles = {Outcome::declined(
        "ambiguous", text("either of {} and {} could be the logits; choose with output_name",
                          sink.input(rivals[0]), sink.input(rivals[1])))};
  } else if (obstacles.empty()) {
    obstacles = {Outcome::declined("no-head", "the logits must be an output with three axes")};
  }
  for (const Outcome& obstacle : obstacles) rewriter.decline(sink, obstacle);
}

}  // namespace

Surgeon last_position_logits() {
  return {.name = "LastPositionLogits",
          .summary =
              "Computes a language model's logits only for the last position, which is all that "
              "generating text needs.",
          .options = {{"output_name", OptionType::string, "",
                       "The logits. By default, the one output of shape [batch, positions, tokens] "
                       "that comes from a product with a matrix."},
                      {"padding_mask", OptionType::string, "",
                       "The input that is zero at padding, and whose last columns belong to the "
                       "new tokens. With it, each row gives the logits of its last real token, as "
                       "a batch that is padded on the right needs."}},
          .declines = {"ambiguous", "no-head", "one-position", "unproven", "used-elsewhere"},
          .run = keep_last_position};
}

}  // namespace graft::surgeons
