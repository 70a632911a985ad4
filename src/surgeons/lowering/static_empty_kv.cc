#include "analysis/analysis.h"
#include "surgeons/lowering/lowering.h"

namespace graft::surgeons {
namespace {

using namespace lowering;

bool has_no_tokens(Rewriter& rewriter, const Node& node) {
  const Shape* shape = rewriter.analysis().shape(node.output());
  return shape && shape->size() == 3 && (*shape)[1] == 0;
}

Outcome to_constant(Match& m, Edit& edit) {
  const Value* empty = m.root().output();
  const Shape& shape = *m.shape(empty);
  const std::optional<int64_t> batch = shape[0].value(), width = shape[2].value();
  if (!width)
    return m.decline("unproven", "the last size of {} must be a known number", m.describe(empty));
  if (!batch) edit.assume("batch-of-one", "the batch size must be 1");

  // The casts after it go too.
  Inputs replaced;
  for (const Use& use : empty->uses()) {
    const Node& reader = *use.node;
    if ((reader.is("Cast") || reader.is("CastLike")) && use.slot == 0 && reader.output() &&
        &reader.graph() == &edit.graph())
      replaced.push_back(reader.output());
  }
  if (replaced.empty() || replaced.size() < empty->uses().size()) replaced.push_back(empty);
  for (const Value* value : replaced) {
    if (bit_width(m.dtype(value)) == 0)
      return m.decline("unproven", "the dtype of {} must be a known numeric one", value);
    const Tensor tensor = Tensor::from_bytes(m.dtype(value), {batch.value_or(1), 0, *width}, {});
    GRAFT_TRY(edit.replace(value, edit.op("Constant", {}, {{"value", tensor}})));
  }
  return Outcome::ok();
}

}  // namespace

Surgeon static_empty_kv() {
  return {.name = "StaticEmptyKV",
          .summary =
              "Makes a constant of the empty K and V that a layer with a borrowed cache "
              "builds at run time.",
          .declines = {"unproven"},
          .run = lowering_each({{"ConstantOfShape", to_constant, has_no_tokens}})};
}

}  // namespace graft::surgeons
