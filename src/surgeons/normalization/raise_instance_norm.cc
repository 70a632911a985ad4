#include <algorithm>

#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "surgeons/normalization/grouped_norm.h"
#include "surgeons/normalization/norm_edits.h"

namespace graft::surgeons {
namespace {

// Over the last axis of three, a norm is of both kinds. It is left to FuseLayerNormalization if
// that has a scale for it, or can make one and this is no group norm.
bool is_instance_norm(Analysis& analysis, const SpelledNorm& norm) {
  const Shape* shape = analysis.shape(norm.x);
  const auto axes = axes_reduced_by(analysis, *norm.variance);
  if (!norm.mean || !shape || !axes || axes->empty() || axes->front() != 2 ||
      axes->size() + 2 != shape->size())
    return false;
  for (const SpelledNorm::Ending& ending : norm.endings)
    if (const Shape* scale = analysis.shape(ending.scale); scale && !scale->empty())
      return scale->back() == 1;
  if (shape->size() > 3 || !shape->back().value()) return true;
  const Node* after = norm.endings.empty() ? nullptr : sole_reader(norm.endings.front().result);
  const Node* before = produced_by(norm.x, "Reshape");
  return before && after && after->is("Reshape") &&
         analysis.type(after->output()) == analysis.type(before->input(0));
}

Outcome fuse_instance_norm(Match& m, Edit& edit, const SpelledNorm& norm,
                           const SpelledNorm::Ending& ending) {
  Shape spelled;
  float epsilon = 0;
  GRAFT_TRY(prove_normalized_shape(m, norm, spelled));
  GRAFT_TRY(prove_fusible(m, norm, ending, epsilon));
  const Dim& channels = (*m.shape(norm.x))[1];
  std::ranges::fill(spelled, 1);
  spelled.insert(spelled.begin(), channels);

  const Value* scale = nullptr;
  const Value* bias = nullptr;
  const NormParameters parameters(m, edit, norm.x, spelled, {channels}, m.dtype(ending.result));
  GRAFT_TRY(parameters.stage(ending.scale, ending.gain, scale));
  GRAFT_TRY(parameters.stage(ending.bias, ending.bias ? 1 : 0, bias));
  assume_epsilon_is_lost(edit, norm);
  return edit.replace(ending.result, edit.op("InstanceNormalization",
                                             {region_of(norm, ending).operand(edit), scale, bias},
                                             {{"epsilon", epsilon}}));
}

void visit_variance(Rewriter& rewriter, const Node& node) {
  const std::optional<SpelledNorm> norm = find_spelled_norm(rewriter.analysis(), node);
  if (!norm || !is_instance_norm(rewriter.analysis(), *norm)) return;
  raising::apply_largest(rewriter, node, norm->endings.size(), [&](Match& m, Edit& edit, size_t i) {
    return fuse_instance_norm(m, edit, *norm, norm->endings[i]);
  });
}

// A group norm with a group for each channel, whose reshapes may be gone already.
void visit_groups_of_one(Rewriter& rewriter, const Node& node) {
  GroupedNorm norm{};
  if (!node.output() || !read_grouped_norm(rewriter.analysis(), node, norm) ||
      norm.groups != norm.channels() || norm.result == node.output())
    return;
  std::ignore = rewriter.rewrite(node, [&](Match& m, Edit& edit) {
    return edit.replace(norm.result,
                        edit.op("InstanceNormalization", norm.operands(edit, m.dtype(norm.x)),
                                {{"epsilon", norm.epsilon}}));
  });
}

}  // namespace

Surgeon fuse_instance_normalization() {
  return {.name = "FuseInstanceNormalization",
          .summary =
              "Fuses the arithmetic of a norm over each channel's positions, with or without a "
              "scale and a bias.",
          .declines = {"axis", "dtype", "epsilon", "keepdims", "shape-mismatch", "unproven",
                       "used-elsewhere"},
          .run = Surgeon::visiting({{variance_operators(), visit_variance},
                                    {{"InstanceNormalization"}, visit_groups_of_one}})};
}

}  // namespace graft::surgeons
