#include <array>

#include "analysis/analysis.h"
#include "graft/surgeon.h"
#include "ir/walk.h"
#include "ops/runtime_ops.h"

namespace graft::surgeons {
namespace {

// "cos" or "sin", if all the readers take the value as that table of a rotation.
std::string_view role_of(const Value* table) {
  std::string_view role;
  for (size_t i = 0; table && i < table->uses().size(); ++i) {
    const auto& [reader, slot] = table->uses()[i];
    const size_t cos_slot = reader->is(gqa::kOp)                ? size_t{gqa::kCos}
                            : reader->is(ms("RotaryEmbedding")) ? 2
                            : reader->is("RotaryEmbedding")     ? 1
                                                                : SIZE_MAX - 1;
    if (slot != cos_slot && slot != cos_slot + 1) return {};
    role = slot == cos_slot ? "cos" : "sin";
  }
  return role;
}

/// The cos and sin that a branch returns, in its order.
using Tables = std::array<const Tensor*, 2>;

std::optional<Tables> tables_of(Analysis& analysis, const Node& choice, std::string_view branch) {
  const auto* graph = choice.find<Graph*>(branch);
  Tables tables{};
  for (size_t slot = 0; slot < tables.size(); ++slot) {
    tables[slot] = graph ? analysis.constant((*graph)->sink().input(slot)) : nullptr;
    if (!tables[slot] || tables[slot]->shape().size() != 2) return std::nullopt;
  }
  return tables;
}

// Whether the condition holds for long sequences: it compares a length with a constant limit.
std::optional<bool> holds_when_long(Analysis& analysis, const Value* condition) {
  const Node* test = condition ? condition->producer() : nullptr;
  const bool greater = test && (test->is("Greater") || test->is("GreaterOrEqual"));
  if (!greater && !(test && (test->is("Less") || test->is("LessOrEqual")))) return std::nullopt;
  const bool limit_is_second = analysis.scalar(test->input(1)).has_value();
  if (limit_is_second == analysis.scalar(test->input(0)).has_value()) return std::nullopt;
  return greater == limit_is_second;
}

Outcome fix_tables(Rewriter& rewriter, const Node& choice, Edit& edit) {
  Analysis& analysis = rewriter.analysis();
  const std::optional<Tables> if_true = tables_of(analysis, choice, "then_branch");
  const std::optional<Tables> if_false = tables_of(analysis, choice, "else_branch");
  if (!if_true || !if_false)
    return Outcome::declined("not-constant", "both branches must return two constant tables");
  const int64_t extra_rows = if_true->front()->shape()[0] - if_false->front()->shape()[0];
  const std::optional<bool> true_is_large =
      extra_rows != 0 ? extra_rows > 0 : holds_when_long(analysis, choice.input(0));
  if (!true_is_large)
    return Outcome::declined(
        "unproven", "the tables are equally long, and the condition is no limit on a length");

  const bool large = rewriter.options().get<bool>("use_large_cache");
  edit.insist();
  edit.assume("one-rope-table",
              text("every sequence is {} enough for the model to pick its {} RoPE tables",
                   large ? "long" : "short", large ? "large" : "small"));
  const bool condition = large == *true_is_large;
  const Shape* shape = analysis.shape(choice.input(0));
  edit.suppose(
      choice.input(0),
      Tensor::from_ints(DType::boolean, Ints(shape ? shape->size() : 0, 1), {condition ? 1 : 0}));
  const Tables& kept = condition ? *if_true : *if_false;
  for (size_t slot = 0; slot < kept.size(); ++slot) {
    const Value* old = choice.output(slot);
    const std::string name = rewriter.unique_name(text("{}_cache_single", role_of(old)));
    GRAFT_TRY(edit.replace(old, edit.initializer(name, kept[slot]->reshaped(kept[slot]->shape()))));
  }
  return Outcome::ok();
}

void keep_one_cache(Rewriter& rewriter, const Node& choice) {
  if (&choice.graph() == &rewriter.model().graph() && choice.output_count() == 2 &&
      !role_of(choice.output(0)).empty() && !role_of(choice.output(1)).empty())
    std::ignore = rewriter.rewrite(
        choice, [&](Match&, Edit& edit) { return fix_tables(rewriter, choice, edit); });
}

}  // namespace

Surgeon remove_rope_multi_cache() {
  return {.name = "RemoveRopeMultiCache",
          .summary = "Replaces the If that picks RoPE tables by sequence length with one pair.",
          .options = {{"use_large_cache", OptionType::boolean, "false",
                       "Keep the tables for long sequences, not those for short ones."}},
          .declines = {"not-constant", "unproven"},
          .run = Surgeon::visiting({{{"If"}, keep_one_cache}})};
}

}  // namespace graft::surgeons
