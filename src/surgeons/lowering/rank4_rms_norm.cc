#include <algorithm>

#include "analysis/analysis.h"
#include "surgeons/lowering/norms.h"
#include "surgeons/lowering/sizes.h"

namespace graft::surgeons {
namespace {

using namespace build;
using namespace lowering;

bool may_have_rank4(Rewriter& rewriter, const Node& node) {
  const Shape* shape = rewriter.analysis().shape(node.input(0));
  return !shape || shape->size() == 4;
}

// Null if gamma may vary along another axis than the last, which the new shape would mix up.
const Value* gamma_by_channel(Match& m, Edit& edit, const Norm& norm) {
  const Shape* shape = m.shape(norm.gamma);
  if (norm.axis != -1 || !shape) return nullptr;
  if (shape->size() <= 1) return norm.gamma;
  const bool flat =
      std::all_of(shape->begin(), shape->end() - 1, [](const Dim& size) { return size == 1; });
  return flat ? fold(edit, "Reshape", {norm.gamma, edit.ints({-1})}) : nullptr;
}

Outcome to_rank3(Match& m, Edit& edit) {
  Norm norm{};
  size_t rank = 0;
  GRAFT_TRY(read_norm(m, edit, norm));
  GRAFT_TRY(read_rank(m, norm.x, {4}, rank));

  const Value* width = size_of(edit, norm.x, 3);
  for (int64_t axis = norm.axis; axis < -1; ++axis)
    width = fold(edit, "Mul", {width, size_of(edit, norm.x, axis)});
  const int64_t batch = norm.axis == -4 ? 1 : 0;
  const Value* rows =
      edit.op("Reshape", {norm.x, join_sizes(edit, {edit.ints({batch, -1}), width})});
  const Value* gamma = gamma_by_channel(m, edit, norm);
  const Value* weight =
      gamma ? gamma : fold(edit, "Expand", {edit.scalar(norm.result_dtype, 1), width});
  const Value* y = edit.copy_of(m.root(), {rows, weight}, {{"axis", int64_t{-1}}}).output();

  const int64_t heads = static_size(edit, norm.x, 2).value_or(0);
  const int64_t depth = static_size(edit, norm.x, 3).value_or(0);
  y = batch == 0 && heads > 0 && depth > 0 ? reshape(edit, y, {0, -1, heads, depth})
                                           : edit.op("Reshape", {y, edit.op("Shape", {norm.x})});
  return replace_outputs(m, edit, {gamma ? y : edit.op("Mul", {y, norm.gamma})});
}

}  // namespace

Surgeon rank4_rms_norm_to_rank3() {
  return {.name = "Rank4RMSNormToRank3",
          .summary = "Runs an RMSNormalization of rank 4 at rank 3, between two Reshapes.",
          .declines = {"malformed", "unproven"},
          .run = lowering_each({{"RMSNormalization", to_rank3, may_have_rank4}})};
}

}  // namespace graft::surgeons
