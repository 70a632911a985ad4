#include "graft/questions.h"
#include "rewrite/build.h"
#include "rewrite/raising.h"
#include "surgeons/normalization/grouped_norm.h"

namespace graft::surgeons {
namespace {

// The operator of opset 18 has a scale for each group, and is deprecated.
constexpr int64_t kGroupNormSince = 21;

const Node* silu_after(const Value* value) {
  const Node* node = sole_reader(value);
  if (!node || !(node->is("Swish") || node->is(ms("QuickGelu")))) return nullptr;
  return node->float_or("alpha", node->is("Swish") ? 1 : 0) == 1 ? node : nullptr;
}

Outcome fuse_into_runtime_operator(Match& m, Edit& edit, const GroupedNorm& norm,
                                   bool channels_last) {
  GRAFT_TRY(m.prove_shape(norm.x, "[_, _, _, _]"));
  if (channels_last && norm.channels() / norm.groups % 2 != 0)
    return m.decline("shape-mismatch", "the kernel takes channels in pairs, and a group has {}",
                     norm.channels() / norm.groups);
  const Node* silu = silu_after(norm.result);
  Inputs operands = norm.operands(edit, DType::float32);
  if (channels_last) operands[0] = build::transpose(edit, norm.x, {0, 2, 3, 1});
  const Value* y = edit.op(ms("GroupNorm"), operands,
                           {{"activation", int64_t{silu != nullptr}},
                            {"channels_last", int64_t{channels_last}},
                            {"epsilon", norm.epsilon},
                            {"groups", norm.groups}});
  return edit.replace(silu ? silu->output() : norm.result,
                      channels_last ? build::transpose(edit, y, {0, 3, 1, 2}) : y);
}

Outcome fuse_groups(Match& m, Edit& edit) {
  GroupedNorm norm{};
  GRAFT_TRY(read_grouped_norm(m.analysis(), m.root(), norm));
  if (m.options().get<bool>("channels_last"))
    return fuse_into_runtime_operator(m, edit, norm, true);
  GRAFT_TRY(raising::prove_available(m, "GroupNormalization", kGroupNormSince));
  // ONNX Runtime's providers expand the standard operator, which is slower than what it replaces.
  const bool needs_kernel = !m.provider().empty() && m.options().get<bool>("runtime_ops");
  if (m.opset() < kGroupNormSince || needs_kernel)
    return fuse_into_runtime_operator(m, edit, norm, false);
  return edit.replace(norm.result,
                      edit.op("GroupNormalization", norm.operands(edit, m.dtype(norm.x)),
                              {{"epsilon", norm.epsilon}, {"num_groups", norm.groups}}));
}

}  // namespace

Surgeon fuse_group_normalization() {
  const auto visit = [](Rewriter& rewriter, const Node& node) {
    if (stands_between_reshapes(node)) std::ignore = rewriter.rewrite(node, fuse_groups);
  };
  return {
      .name = "FuseGroupNormalization",
      .summary =
          "Fuses an InstanceNormalization over groups of channels with the reshapes, the scale "
          "and the bias around it.",
      .options = {raising::runtime_ops_option("GroupNorm, which also takes a fused SiLU,",
                                              kGroupNormSince),
                  {"channels_last", OptionType::boolean, "false",
                   "In any opset, use GroupNorm between two transposes, as CUDA's kernel needs."}},
      .declines = {"dtype", "not-constant", "opset", "shape-mismatch", "unproven"},
      .run = Surgeon::visiting({{{"InstanceNormalization"}, visit}})};
}

}  // namespace graft::surgeons
