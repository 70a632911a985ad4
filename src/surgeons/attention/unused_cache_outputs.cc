#include "graft/surgeon.h"
#include "ops/runtime_ops.h"

namespace graft::surgeons {
namespace {

Outcome drop_outputs(Match& m, Edit& edit) {
  const Node& old = m.root();
  const std::string& name = m.options().get<std::string>("cache_type");
  const DType dtype = name == "float32" ? DType::float32 : *parse_dtype(name);
  GRAFT_TRY(m.prove_shape(old.input(gqa::kKey), "[_, 0, _]"));
  for (const size_t slot : {gqa::kQuery, gqa::kPastKey, gqa::kPastValue})
    GRAFT_TRY(m.prove_dtype(old.input(slot), {dtype}));
  edit.note_limit("borrowed-cache",
                  "the runtime must let GroupQueryAttention read a cache without returning one");
  return edit.replace(old, edit.node(gqa::kOp, old.inputs(), old.attributes,
                                     {true, false, false, old.output(3) != nullptr}));
}

void drop_cache_outputs(Rewriter& rewriter, const Node& node) {
  if (node.input(gqa::kKey) && node.input(gqa::kKey) == node.input(gqa::kValue) &&
      (node.output(1) || node.output(2)))
    std::ignore = rewriter.rewrite(node, drop_outputs);
}

}  // namespace

Surgeon remove_unused_gqa_cache_outputs() {
  return {.name = "RemoveUnusedGQACacheOutputs",
          .summary =
              "Drops the unused cache outputs of a GroupQueryAttention that only borrows "
              "another layer's cache.",
          .options = {{"cache_type",
                       OptionType::string,
                       "float16",
                       "Only nodes of this type are changed.",
                       {"float16", "float32", "bfloat16"}}},
          .declines = {"shape-mismatch", "unproven"},
          .run = Surgeon::visiting({{{gqa::kOp}, drop_cache_outputs}})};
}

}  // namespace graft::surgeons
