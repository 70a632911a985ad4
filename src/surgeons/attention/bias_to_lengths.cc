// Turns GroupQueryAttention's form for any padding into its form for right padding.
#include <algorithm>
#include <unordered_set>

#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "recognition/padding_flow.h"
#include "surgeons/attention/attention_edits.h"
#include "surgeons/attention/gqa_inputs.h"
#include "surgeons/attention/token_counts.h"

namespace graft::surgeons {
namespace {

// The size that every element of a list of lengths holds.
std::optional<Dim> common_length(Analysis& analysis, const Value* lengths) {
  if (const Node* expand = produced_by(lengths, "Expand")) lengths = expand->input(0);
  const std::vector<Dim>* all = contents_of(analysis, lengths);
  if (!all || all->empty() || std::ranges::count(*all, all->front()) != std::ssize(*all))
    return std::nullopt;
  return all->front();
}

// The kernel refuses fewer keys than queries, so the model is read with a mask that is as wide as
// the queries and some past. That makes the sizes known of what is cut from the mask.
struct WithPast {
  const Value* mask;
  Dim queries;
  std::unique_ptr<Analysis> analysis;
};

Analysis& with_past(Analysis& analysis, const Value* mask, const Dim& queries) {
  const Shape& shape = *analysis.shape(mask);
  if (proved_at_most(queries, shape[1])) return analysis;
  auto& known = analysis.cached<std::vector<WithPast>>();
  for (const WithPast& entry : known)
    if (entry.mask == mask && entry.queries == queries) return *entry.analysis;
  Analysis& supposed =
      *known.emplace_back(WithPast{mask, queries, std::make_unique<Analysis>(analysis.model())})
           .analysis;
  supposed.suppose(mask, {shape[0], fresh_dim("past tokens") + queries});
  return supposed;
}

// This only proposes it.
const Value* mask_of_width(Analysis& analysis, const Value* bias, const Dim& width) {
  std::unordered_set<const Value*> seen = {bias};
  for (Inputs pending = {bias}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    const Node* node = value->producer();
    const Shape* shape = analysis.shape(value);
    if (value->is_input() && shape && shape->size() == 2 && (*shape)[1] == width) return value;
    if (!node || node->is("Shape")) continue;
    for (const Value* input : node->inputs())
      if (input && seen.insert(input).second) pending.push_back(input);
  }
  return nullptr;
}

const Value* before_casts(const Value* value) {
  while (const Node* cast = produced_by(value, "Cast")) value = cast->input(0);
  return value;
}

// Whether `flag`, which is [batch, queries, 1], is a query's own column of the padding, or the sum
// of its row up to there.
bool holds_for_real_queries(Analysis& analysis, const Value* flag, const MaskedScores& scores,
                            const Value* padding) {
  const Shape shape = {scores.batch, scores.queries, 1};
  if (analysis.type(flag).shape != shape) return false;
  const Shape index = free_index(shape);
  const Element source = trail(analysis, {before_casts(flag), index}).back();
  if (source.index != Shape{index[0], index[1] + scores.keys - scores.queries}) return false;
  const Value* summed = before_casts(source.value);
  if (const Node* sum = produced_by(summed, "CumSum")) {
    const std::optional<double> axis = analysis.scalar(sum->input(1));
    if ((axis != 1 && axis != -1) || sum->int_or("exclusive", 0) != 0 ||
        bit_width(analysis.dtype(summed)) < 32 ||
        (source.value != summed && analysis.dtype(source.value) != DType::boolean))
      return false;
    summed = before_casts(sum->input(0));
    const Node* cast = produced_by(flag, "Cast");
    if (cast && cast->input(0) != before_casts(flag)) return false;
  }
  return summed == padding;
}

// The `Where` that sets the result of a query that sees no key. Null if there is none.
const Node* filler_of_blind_rows(Analysis& analysis, const Attention& attention,
                                 const Value* padding) {
  const Value* result = attention.output.value;
  const Node* choice = sole_reader(result);
  return choice && choice->is("Where") && choice->input(1) == result &&
                 analysis.shape(choice->input(2)) &&
                 analysis.type(choice->output()) == analysis.type(result) &&
                 holds_for_real_queries(analysis, choice->input(0), attention.scores, padding)
             ? choice
             : nullptr;
}

Outcome find_padding(Match& m, const Value*& padding) {
  Analysis& analysis = m.analysis();
  const Node& node = m.root();
  const std::optional<Dim> total = common_length(analysis, node.input(gqa::kTotalLength));
  const std::optional<Dim> last = common_length(analysis, node.input(gqa::kLastKeyIndex));
  if (!total || !last || *last + 1 != *total ||
      (node.input(gqa::kNewTokens) &&
       !holds_only(analysis, node.input(gqa::kNewTokens), m.dim("S"))))
    return m.decline("unproven", "the rows of {} are not proved to be all of the total length",
                     node);
  padding = mask_of_width(analysis, node.input(gqa::kBias), *total);
  if (padding) return Outcome::ok();
  return m.decline("mask", "the bias {} is not made from an input with a column for each key",
                   node.input(gqa::kBias));
}

Outcome take_lengths(Match& m, Edit& edit) {
  const Node& node = m.root();
  const Value* query = node.input(gqa::kQuery);
  const Value* padding = nullptr;
  GRAFT_TRY(m.prove_shape(query, "[B, S, _]"));
  GRAFT_TRY(find_padding(m, padding));
  Analysis& analysis = with_past(m.analysis(), padding, m.dim("S"));

  Attention attention;
  attention.output.value = node.output();
  MaskedScores& scores = attention.scores;
  scores = {.terms = {{node.input(gqa::kBias), MaskTerm::Kind::added}},
            .causal = node.int_or("causal", 1) != 0,
            .batch = m.dim("B"),
            .heads = node.int_or("num_heads", 1),
            .queries = m.dim("S"),
            .keys = analysis.shape(padding)->back()};
  MaskMeaning mask;
  GRAFT_TRY(interpret_mask(analysis, scores, mask));
  if (mask.padding != padding || !scores.causal || node.output_is_used(3))
    return m.decline("mask", "{} does more than hide later keys and the zeros of {}", node,
                     padding);

  const Node* filler = filler_of_blind_rows(analysis, attention, padding);
  if (m.options().get<std::string>("padding") == "none") {
    edit.assume("no-padding", text("{} holds no zero", padding));
  } else {
    GRAFT_TRY(prove_padding_stays_apart(analysis, attention, true, mask));
    edit.assume("right-padding",
                text("each row of {} has its padding after all its real tokens, only a first "
                     "prompt has any, and outputs at padded positions are not used",
                     padding));
  }
  mask.assumes_binary |= filler || mask.test;
  assume_mask_means(edit, mask, m.dtype(query));

  Inputs inputs = node.inputs();
  inputs[gqa::kBias] = nullptr;
  GqaInputs(m, edit, attention, mask, query)
      .give_ragged_lengths(m, node.input(gqa::kNewTokens), inputs);
  while (!inputs.back()) inputs.pop_back();
  // Without holes, a window that counts tokens is one that counts slots.
  Attributes changes;
  if (const int64_t own = node.int_or("local_window_size", -1); mask.window)
    changes.push_back({"local_window_size", own > 0 ? std::min(own, *mask.window) : *mask.window});
  const Node& lighter = edit.copy_of(node, inputs, changes);
  if (filler) GRAFT_TRY(edit.replace(filler->output(), lighter.output()));
  return edit.replace(node, lighter);
}

void visit_biased(Rewriter& rewriter, const Node& node) {
  // A layer that borrows a cache has to agree with its owner on where the rows end.
  const auto is_read = [](const Value* present) {
    return present && std::ranges::any_of(present->uses(),
                                          [](const Use& use) { return use.node->is(gqa::kOp); });
  };
  if (!node.input(gqa::kBias) || !node.output() ||
      rewriter.options().get<std::string>("padding") == "any")
    return;
  std::ignore = rewriter.rewrite(node, [&](Match& m, Edit& edit) {
    if (is_read(node.output(1)) || produced_by(node.input(gqa::kPastKey), gqa::kOp))
      return m.decline("shared-cache", "{} shares its cache with another layer", node);
    return take_lengths(m, edit);
  });
}

}  // namespace

Surgeon group_query_attention_bias_to_lengths() {
  return {.name = "GroupQueryAttentionBiasToLengths",
          .summary =
              "Gives a GroupQueryAttention that hides padding by a bias a length for each row "
              "instead.",
          .options = {{"padding",
                       OptionType::string,
                       "right",
                       "right assumes that padding follows the real tokens, and none that there is "
                       "no padding. any keeps the bias.",
                       {"any", "right", "none"}},
                      total_length_option()},
          .declines = {"mask", "padding-is-read", "shared-cache", "unproven"},
          .run = Surgeon::visiting({{{gqa::kOp}, visit_biased}})};
}

}  // namespace graft::surgeons
