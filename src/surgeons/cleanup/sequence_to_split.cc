#include <algorithm>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/engine.h"

namespace graft::surgeons {
namespace {

// Each piece becomes an output, however few are read.
constexpr int64_t kMostPieces = 4096;

Outcome read_piece_sizes(Match& m, Ints& sizes) {
  const Node& node = m.root();
  const Tensor* given = m.constant(node.input(1));
  if (node.input(1)) GRAFT_TRY(m.prove_constant(node.input(1)));
  if (given && !given->shape().empty()) {
    sizes = given->ints();
    return Outcome::ok();
  }
  const std::optional<size_t> axis = m.analysis().of(node).axis(0);
  const int64_t length = axis ? (*m.shape(node.input(0)))[*axis].value().value_or(0) : 0;
  const int64_t step = given ? given->ints().front() : 1;
  if (length <= 0 || step <= 0 || length / step > kMostPieces)
    return m.decline("unproven", "the pieces of {} are not a known, small number",
                     m.describe(node.input(0)));
  for (int64_t done = 0; done < length; done += sizes.back())
    sizes.push_back(std::min(step, length - done));
  return Outcome::ok();
}

Outcome stage_split(Match& m, Edit& edit) {
  const Node& node = m.root();
  Ints sizes;
  GRAFT_TRY(read_piece_sizes(m, sizes));
  const int64_t axis = node.int_or("axis", 0);
  const bool drops_axis = !node.input(1) && node.int_or("keepdims", 1) == 0;
  Inputs pieces;
  for (const Use& use : node.output()->uses()) {
    const Node& reader = *use.node;
    const bool picks =
        reader.is("SequenceAt") && reader.output() && &reader.graph() == &node.graph();
    const Tensor* position = picks ? m.constant(reader.input(1)) : nullptr;
    const std::optional<size_t> slot = position && position->size() == 1
                                           ? normalize_axis(position->ints().front(), sizes.size())
                                           : std::nullopt;
    if (!slot)
      return m.decline("used-elsewhere", "{} is not only read at constant positions",
                       node.output());
    if (pieces.empty()) pieces = build::split(edit, node.input(0), axis, sizes);
    GRAFT_TRY(edit.replace(
        reader.output(), drops_axis ? build::squeeze(edit, pieces[*slot], {axis}) : pieces[*slot]));
  }
  return Outcome::ok();
}

bool is_used_sequence(const Node* node) {
  return node->is("SplitToSequence") && node->input(0) && node->output_is_used(0) &&
         !has_attribute_references(*node);
}

void split_sequences(Rewriter& rewriter) {
  if (std::ranges::none_of(rewritable_nodes(rewriter.model()), is_used_sequence)) return;
  // Shapes behind a sequence are unknown, and would stay so if they had been asked for.
  rewriter.analysis().forget();
  for (const Node* node : rewritable_nodes(rewriter.model()))
    if (node->is_linked() && is_used_sequence(node))
      std::ignore = rewriter.rewrite(*node, stage_split);
}

}  // namespace

Surgeon sequence_to_split() {
  return {.name = "SequenceToSplit",
          .summary =
              "Makes one Split of a SplitToSequence whose pieces are taken at constant positions.",
          .declines = {"not-constant", "unproven", "used-elsewhere"},
          .run = split_sequences};
}

}  // namespace graft::surgeons
