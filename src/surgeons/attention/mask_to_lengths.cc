#include <algorithm>
#include <unordered_set>

#include "analysis/analysis.h"
#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"
#include "rewrite/build.h"
#include "rewrite/interface.h"

namespace graft::surgeons {
namespace {

using Layers = std::vector<const Node*>;

constexpr std::string_view kMask = "attention_mask";
constexpr std::string_view kTotal = "total_seq_len";
constexpr std::string_view kLastIndex = "past_seq_len";
constexpr std::string_view kWidthMeaning = "the number of past and new positions";
constexpr const char* kPaddingHint =
    "every attention layer must be a GroupQueryAttention that takes only lengths from the mask: "
    "fuse with padding=right, and run RemoveRopeMultiCache first if the mask picks the RoPE tables";

// `n` such that `value` holds, for each row of the mask, its number of tokens plus `n`.
std::optional<double> offset_from_row_count(Analysis& analysis, const Value* value,
                                            const Value* mask) {
  double offset = 0;
  const Node* node = nullptr;
  while (value && (node = before_reshapes(value)->producer()) && !node->is("ReduceSum")) {
    const auto left = analysis.scalar(node->input(0)), right = analysis.scalar(node->input(1));
    const bool narrows = is_cast(*node) && bit_width(analysis.dtype(node->output())) < 32;
    if (node->is("Add") && (left || right)) {
      offset += left ? *left : *right;
    } else if (node->is("Sub") && right) {
      offset -= *right;
    } else if (!is_cast(*node) || narrows) {
      return std::nullopt;
    }
    value = node->input(node->is("Add") && left ? 1 : 0);
  }
  if (!value || !node || !reduces_last_axis(analysis, *node)) return std::nullopt;
  const Value* summed = node->input(0);
  while (summed && summed->producer() &&
         (is_cast(*summed->producer()) || summed->producer()->is("Identity")))
    summed = summed->producer()->input(0);
  return summed == mask ? std::optional(offset) : std::nullopt;
}

// The width of the mask or, where that is fixed for graph capture, the length of its longest row.
std::string_view meaning_of_total(Analysis& analysis, const Value* value, const Value* mask) {
  const auto& contents = analysis.facts(value).contents;
  if (contents && contents->size() == 1 &&
      equal(contents->front(), analysis.shape(mask)->back()) == Truth::yes)
    return kWidthMeaning;
  const Node* longest = produced_by(before_index_moves(analysis, value), "ReduceMax");
  const Shape* shape = analysis.shape(value);
  if (longest && shape && product(*shape) == 1 &&
      offset_from_row_count(analysis, longest->input(0), mask) == 0)
    return "the number of tokens in the longest row";
  return {};
}

bool is_attention(const Node& node) { return node.op_type.ends_with("Attention"); }

// No dead code is left, so whatever the mask reaches other than through the lengths needs it.
void require_mask_serves_only(const Value* mask, const Layers& layers) {
  std::unordered_set<const Value*> seen;
  for (const Node* layer : layers)
    seen.insert({layer->input(gqa::kLastKeyIndex), layer->input(gqa::kTotalLength)});
  Inputs reached = {mask};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const auto& [reader, slot] : reached[i]->uses()) {
      const bool is_output = is_sink(*reader);
      if (is_output || is_attention(*reader))
        throw Error(text("{} cannot be removed: it reaches {}", mask,
                         is_output ? text("the output {}", reached[i])
                                   : text("input {} of {}", slot, *reader)),
                    kPaddingHint);
      for (size_t out = 0; out < reader->output_count(); ++out)
        if (reader->output(out) && seen.insert(reader->output(out)).second)
          reached.push_back(reader->output(out));
    }
  }
}

// Returns the meaning of the total, which all layers must agree on.
std::string_view require_lengths_of_mask(Analysis& analysis, const Value* mask,
                                         const Layers& layers, bool may_rebuild) {
  const Shape* shape = analysis.shape(mask);
  if (!shape || shape->size() != 2)
    throw Error(text("{} must be [batch, positions], and is {}", mask, analysis.type(mask)));
  const std::string_view meaning =
      meaning_of_total(analysis, layers.front()->input(gqa::kTotalLength), mask);
  for (const Node* layer : layers) {
    const Value* last = layer->input(gqa::kLastKeyIndex);
    const Value* total = layer->input(gqa::kTotalLength);
    if (!may_rebuild && offset_from_row_count(analysis, last, mask) != -1)
      throw Error(
          text("{} reads {}, which is not the row sums of {} minus one", *layer, last, mask),
          kPaddingHint);
    if (meaning.empty() || meaning_of_total(analysis, total, mask) != meaning)
      throw Error(text("{} reads {}, which is not the length of {}", *layer, total, mask),
                  kPaddingHint);
  }
  return meaning;
}

Layers layers_that_compute_lengths(const Graph& graph) {
  Layers layers;
  const auto is_computed = [](const Value* value) { return value && !value->is_input(); };
  for (const Graph* nested : graphs_under(graph))
    for (const Node* node : nested->nodes())
      if (node->is(gqa::kOp) && is_computed(node->input(gqa::kLastKeyIndex)) &&
          is_computed(node->input(gqa::kTotalLength)))
        layers.push_back(node);
  return layers;
}

/// Each length that was computed, with the input that now holds it.
using Successors = std::vector<std::pair<const Value*, const Value*>>;

Successors feed_lengths(Edit& edit, const Value* mask, const Layers& layers, bool may_rebuild) {
  Analysis& analysis = edit.analysis();
  if (!may_rebuild) require_mask_serves_only(mask, layers);
  const std::string_view total_meaning =
      require_lengths_of_mask(analysis, mask, layers, may_rebuild);
  if (mask->is_output() ||
      (total_meaning != kWidthMeaning && !analysis.shape(mask)->back().value())) {
    require_mask_serves_only(mask, layers);
    require_lengths_of_mask(analysis, mask, layers, false);
  }
  const auto taken = values_by_name(edit.graph());
  for (const std::string_view name : {kTotal, kLastIndex})
    if (taken.contains(std::string(name)))
      throw Error(text("the model already has a value named {}", quote(name)));
  require_of_callers(edit,
                     text("in place of {}, callers feed {}, {}, and {}, each row's number of past "
                          "and new tokens minus one",
                          kMask, kTotal, total_meaning, kLastIndex));

  const Shape* query = analysis.shape(layers.front()->input(gqa::kQuery));
  const bool fixed = query && !query->empty() && query->front().value();
  const Dim batch = fixed ? query->front() : mask->declared.type.shape->front();
  const Value* total = edit.add_input(0, std::string(kTotal), {DType::int32, Shape()});
  const Value* last = edit.add_input(1, std::string(kLastIndex), {DType::int32, Shape{batch, 1}});
  Successors successors;
  for (const Node* layer : layers) {
    Inputs inputs = layer->inputs();
    successors.emplace_back(std::exchange(inputs[gqa::kTotalLength], total), total);
    // Lengths of another kind are worked out as before, from the rebuilt mask.
    if (offset_from_row_count(analysis, inputs[gqa::kLastKeyIndex], mask) == -1)
      successors.emplace_back(std::exchange(inputs[gqa::kLastKeyIndex], last), last);
    edit.amend(*layer, inputs);
  }
  edit.count_as(layers.size());
  return successors;
}

// The kernel takes the input in the shape that it has; other readers get the shape that they had.
void serve_other_readers(Rewriter& rewriter, const Value* old, const Value* input) {
  if (old->uses().empty() || !old->producer()) return;
  rewrite_or_fail(rewriter, *old->producer(), [&](Match& m, Edit& edit) {
    GRAFT_TRY(m.prove_shape(old, "[...]"));
    Ints sizes;
    for (const Dim& size : *m.shape(old)) sizes.push_back(size == 1 ? 1 : -1);
    return edit.replace(old, build::reshape(edit, input, sizes));
  });
}

// The mask whose rows have those lengths, and their padding on the right.
void rebuild_mask(Rewriter& rewriter, const Value* mask) {
  const Graph& graph = rewriter.model().graph();
  rewrite_or_fail(rewriter, graph.sink(), [&](Match& m, Edit& edit) {
    edit.assume("right-padding",
                text("each row of {} has its padding after all its real tokens", mask));
    edit.assume("binary-mask", text("{} holds only 0 and 1", mask));
    const std::optional<int64_t> width = m.shape(mask)->back().value();
    const Value* columns = edit.op(
        "Range",
        {edit.scalar(DType::int32, 0),
         width ? edit.scalar(DType::int32, static_cast<double>(*width)) : find_input(graph, kTotal),
         edit.scalar(DType::int32, 1)});
    const Value* is_real = edit.op("LessOrEqual", {columns, find_input(graph, kLastIndex)});
    return edit.replace(mask, build::cast(edit, is_real, m.dtype(mask)));
  });
}

void take_lengths_from_callers(Rewriter& rewriter) {
  const Graph& graph = rewriter.model().graph();
  if (layers_that_compute_lengths(graph).empty()) return;
  const Value* mask = find_input(graph, kMask);
  if (!mask) throw Error(text("the model has no input {} to replace by lengths", quote(kMask)));

  const bool is_understood = edit_model(rewriter, [&](Edit& edit) {
    discard_dead_code(edit, graph);
    edit.count_as(0);
  });
  if (!is_understood) return;
  const Layers layers = layers_that_compute_lengths(graph);
  const bool may_rebuild = rewriter.options().get<bool>("rebuild_mask");
  Successors successors;
  edit_model(rewriter, [&](Edit& edit) {
    if (layers.empty()) return edit.count_as(1);  // They were all dead code.
    successors = feed_lengths(edit, mask, layers, may_rebuild);
  });
  if (successors.empty()) return;
  for (const auto& [old, input] : successors) serve_other_readers(rewriter, old, input);
  if (may_rebuild && !mask->uses().empty()) rebuild_mask(rewriter, mask);
  edit_model(rewriter, [&](Edit& edit) {
    edit.remove_input(mask);
    edit.count_as(0);
  });
}

}  // namespace

Surgeon attention_mask_to_sequence_lengths() {
  return {.name = "AttentionMaskToSequenceLengths",
          .summary =
              "Replaces the attention_mask input by two inputs, which hold the lengths that "
              "GroupQueryAttention needs.",
          .options = {{"rebuild_mask", OptionType::boolean, "false",
                       "If other nodes need the mask, compute it from the lengths. That assumes "
                       "right padding. Without this, such a model is an error."}},
          .run = take_lengths_from_callers};
}

}  // namespace graft::surgeons
