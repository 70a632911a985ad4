// Converts a model one opset at a time. On the way down, an operator that is about to vanish is
// lowered first, while its opset still holds, and what it becomes takes the further steps.
#include <algorithm>
#include <map>
#include <set>

#include "analysis/flags.h"
#include "ir/copy.h"
#include "ir/walk.h"
#include "ops/schema.h"
#include "ops/schema_version.h"
#include "ops/version_converter.h"
#include "rewrite/engine.h"
#include "rewrite/opset_change.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/opset_respelling.h"
#include "surgeons/lowering/sizes.h"

namespace graft::lowering {
namespace {

constexpr int64_t kChannelScalesSince = 21;

// Its first version is deprecated, so the checker refuses it.
Outcome group_norm_by_instance_norm(Match& m, Edit& edit) {
  const Node& node = m.root();
  const Value* x = node.input(0);
  int64_t groups = 0;
  DType dtype = {};
  GRAFT_TRY(prove_inputs(m, {0, 1, 2}, 3));
  GRAFT_TRY(read_count(m, "num_groups", groups));
  GRAFT_TRY(read_float_type(m, {0, 1, 2}, dtype));
  const auto stash = static_cast<DType>(node.int_or("stash_type", 1));
  const DType wide = dtype == DType::float64 && stash == dtype ? dtype : DType::float32;
  const auto for_each_group = [&](double number) {
    return edit.op("Expand", {edit.scalar(wide, number), edit.ints({groups})});
  };
  const auto stored = [&](const Value* value) {
    const Tensor* known = m.constant(value);
    return known ? edit.constant(*known) : value;
  };
  const Value* y = edit.op("InstanceNormalization",
                           {build::reshape(edit, build::cast(edit, x, wide), {0, groups, -1}),
                            stored(for_each_group(1)), stored(for_each_group(0))},
                           {{"epsilon", node.float_or("epsilon", 1e-5F)}});
  y = build::cast(edit, y, dtype);
  if (m.opset() >= kChannelScalesSince)
    y = edit.op(
        "Reshape",
        {y, join_sizes(edit, {edit.ints({0}), build::size_of(edit, x, 1), edit.ints({-1})})});
  const auto column = [&](size_t slot) {
    return fold(edit, "Unsqueeze", {node.input(slot), edit.ints({1})});
  };
  y = edit.op("Add", {edit.op("Mul", {y, column(1)}), column(2)});
  return replace_outputs(m, edit, {edit.op("Reshape", {y, edit.op("Shape", {x})})});
}

int64_t oldest_opset_for_attention(const Node& node) {
  constexpr size_t kRealKeys = 6;
  if (node.int_or("left_window_size", -1) >= 0 || node.int_or("right_window_size", -1) >= 0)
    return 25;
  return node.input(kRealKeys) ? 24 : 23;
}

// graft's own lowerings come before ONNX's definitions: they are shorter, and graft can raise them
// again.
Rewrite own_lowering(const Node& node, int64_t target) {
  if (node.is("Attention") && target < oldest_opset_for_attention(node)) return standard_attention;
  if (node.is("TensorScatter") && target < 24) return tensor_scatter;
  if (node.is("RotaryEmbedding") && target < 23) return standard_rotation;
  if (node.is("GroupNormalization") && target < kChannelScalesSince)
    return group_norm_by_instance_norm;
  if ((node.is("RMSNormalization") && target < 23) ||
      (node.is("LayerNormalization") && target < 17))
    return runtime_norm(Vocabulary::primitives);
  return {};
}

bool is_defined(const Node& node, int64_t opset) {
  return definition_version(node.op(), Opsets{{{"", opset}}}) != 0;
}

const OpsetRule* find_rule(const Node& node, int64_t from, int64_t to) {
  for (const OpsetRule& rule : to > from ? upward_rules() : downward_rules())
    if (rule.version == std::max(from, to) && std::ranges::count(rule.operators, node.op_type) > 0)
      return &rule;
  return nullptr;
}

// The opsets of the model and of its functions.
std::set<int64_t> opsets_of(const Model& model) {
  std::set<int64_t> versions = {model.opsets.version()};
  for (const auto& function : model.functions) versions.insert(function->opsets.version());
  versions.erase(0);
  return versions;
}

struct Obstacle {
  const Node* node;
  /// The function that holds it, if any.
  const Function* function;
  /// As far as it got.
  int64_t opset;
  Outcome::Reason reason;
};

class Conversion {
 public:
  Conversion(Rewriter& rewriter, int64_t target)
      : rewriter_(rewriter), target_(target), callers_(rewriter.model()) {}

  /// A node that cannot take a step is left behind, so that all such nodes are found.
  std::vector<Obstacle> run() {
    const TypesFromCalls types(rewriter_, callers_);
    const std::set<int64_t> versions = opsets_of(rewriter_.model());
    if (versions.empty()) return {};
    for (const int64_t opset : versions)
      if (opset < kOldestKnownOpset) step(opset, kOldestKnownOpset);
    for (int64_t opset = std::max(*versions.begin(), kOldestKnownOpset); opset < target_; ++opset)
      step(opset, opset + 1);
    for (int64_t opset = *versions.rbegin(); opset > target_; --opset) {
      while (lower_all(opset)) continue;
      step(opset, opset - 1);
    }
    std::erase_if(obstacles_, [](const Obstacle& each) { return !each.node->is_linked(); });
    return obstacles_;
  }

 private:
  Rewrite lowering_for(const Node& node, int64_t opset) const {
    if (left_behind_.contains(&node) || !is_defined(node, opset)) return {};
    if (Rewrite own = own_lowering(node, target_)) return own;
    if (is_defined(node, opset - 1) || find_rule(node, opset, opset - 1)) return {};
    return has_schema_body(node) ? by_schema_body : Rewrite();
  }

  // Returns whether any node was lowered, as what it became may have to be lowered in turn.
  bool lower_all(int64_t opset) {
    bool lowered = false;
    std::set<std::string_view> staying;
    for (const Node* node : nodes_under_opset(rewriter_.model(), opset)) {
      if (!node->is_linked() || staying.contains(node->op_type)) continue;
      if (node->is("Attention")) bind_references(*node);
      const Rewrite lowering = lowering_for(*node, opset);
      if (!lowering) {
        if (!node->is("Attention") && !left_behind_.contains(node)) staying.insert(node->op_type);
        continue;
      }
      bind_references(*node);
      const Outcome outcome = lower(rewriter_, *node, lowering);
      if (!outcome) leave_behind(*node, opset, outcome);
      lowered = lowered || outcome;
    }
    return lowered;
  }

  // Gives a node of a function's body the attributes on which the calls agree.
  void bind_references(const Node& node) {
    Attributes values;
    for (const Attribute& attribute : node.attributes) {
      if (attribute.reference.empty()) continue;
      std::optional<AttributeValue> value = callers_.value_of(node, attribute);
      if (!value || !node.subgraphs().empty()) return;
      values.push_back({attribute.name, std::move(*value)});
    }
    if (values.empty()) return;
    std::ignore = rewriter_.rewrite(node, [&](Match&, Edit& edit) {
      edit.amend(node, node.inputs(), values);
      return Outcome::ok();
    });
  }

  Outcome respell(Respelling& r, int64_t from, int64_t to) const {
    if (!is_defined(r.node, from)) {
      // A runtime's own operator in the default domain, such as LayerNormalization before 17.
      if (callers_.callee_of(r.node))
        return r.m.decline("opset", "opset {} has an operator with the name of this function", to);
    } else if (const OpsetRule* rule = find_rule(r.node, from, to)) {
      GRAFT_TRY(r.prove_well_formed());
      GRAFT_TRY(rule->respell(r));
    } else if (from < kOldestKnownOpset || std::max(from, to) > kNewestReviewedOpset) {
      GRAFT_TRY(r.ask_onnx());
    }
    return r.finish();
  }

  void step(int64_t from, int64_t to) {
    change_opset(rewriter_, from, to, [&](Rewriter& rewriter, const Node& node) {
      if (left_behind_.contains(&node)) return;
      const Outcome outcome = rewriter.rewrite(node, [&](Match& m, Edit& edit) {
        Respelling respelling(rewriter, m, edit, callers_, from);
        return respell(respelling, from, to);
      });
      if (!outcome && outcome.reason().code != Respelling::kUnchanged)
        leave_behind(node, from, outcome);
    });
  }

  void leave_behind(const Node& node, int64_t opset, const Outcome& outcome) {
    left_behind_.insert(&node);
    obstacles_.push_back({&node, callers_.owner_of(node.graph()), opset, outcome.reason()});
  }

  Rewriter& rewriter_;
  int64_t target_;
  Callers callers_;
  std::set<const Node*> left_behind_;
  std::vector<Obstacle> obstacles_;
};

// Tries the conversion on a copy. A body may need more than its calls agree on, and a call hides
// the types of its results from the nodes after it.
std::vector<const Function*> functions_in_the_way(Rewriter& rewriter, int64_t target) {
  const Model& model = rewriter.model();
  if (std::ranges::all_of(model.functions, [](const auto& f) { return stands_for_kernel(*f); }))
    return {};
  const std::unique_ptr<Model> copy = copy_of(model);
  Engine engine(*copy, {.exact = rewriter.exact()});
  std::set<const Function*> holders;
  for (const Obstacle& obstacle : Conversion(engine, target).run())
    if (obstacle.reason.code == "unproven" || obstacle.reason.code == "not-constant" ||
        obstacle.function)
      holders.insert(obstacle.function);

  std::vector<const Function*> holding, all;
  for (size_t i = 0; i < model.functions.size(); ++i) {
    if (stands_for_kernel(*model.functions[i])) continue;
    all.push_back(model.functions[i].get());
    if (holders.contains(copy->functions[i].get())) holding.push_back(all.back());
  }
  return holding.empty() && !holders.empty() ? all : holding;
}

void inline_what_is_in_the_way(Rewriter& rewriter, int64_t target) {
  for (std::vector<const Function*> functions;
       !(functions = functions_in_the_way(rewriter, target)).empty();) {
    const OpId first(functions[0]->name, functions[0]->domain);
    const std::string others =
        functions.size() > 1 ? text(" and {} more", functions.size() - 1) : "";
    rewriter.warn(text("inlined the function {}{}, as opset {} needs to know more of each call",
                       first, others, target));
    inline_functions(rewriter, functions);
  }
}

[[noreturn]] void refuse_conversion(const std::vector<Obstacle>& obstacles, int64_t target) {
  std::map<std::pair<std::string, std::string>, std::vector<const Obstacle*>> groups;
  int64_t nearest = target;
  for (const Obstacle& each : obstacles) {
    groups[{each.node->op_type, text("{} {}", each.opset, each.reason.code)}].push_back(&each);
    if (std::abs(each.opset - target) > std::abs(nearest - target)) nearest = each.opset;
  }
  std::string message = text("these cannot be converted to opset {}:", target);
  for (const auto& [key, group] : groups) {
    const Obstacle& first = *group.front();
    const Function* function = first.function;
    message +=
        text("\n  {}{}{}: {}", *first.node,
             function ? text(" in the function {}", OpId(function->name, function->domain)) : "",
             group.size() > 1 ? text(" and {} more", group.size() - 1) : "", first.reason.message);
  }
  throw Error(message, text("the model gets as far as opset {}. Nothing was written.", nearest));
}

void convert(Rewriter& rewriter) {
  const int64_t target = rewriter.options().get<int64_t>("opset");
  const int64_t own = rewriter.model().opsets.version();
  const std::set<int64_t> versions = opsets_of(rewriter.model());
  if (own >= target && rewriter.options().get<bool>("at_least")) return;
  if (own == target && versions.size() == 1) return;
  if (!versions.empty() && (*versions.begin() < 1 || *versions.rbegin() > newest_known_opset()))
    throw Error(text("the model uses opset {}, and graft knows those up to {}",
                     *versions.begin() < 1 ? *versions.begin() : *versions.rbegin(),
                     newest_known_opset()));
  if (const Outcome flags = check_flags(rewriter.model()); !flags)
    throw Error(flags.reason().message);

  leave_early_ir(rewriter);
  inline_what_is_in_the_way(rewriter, target);
  if (const auto obstacles = Conversion(rewriter, target).run(); !obstacles.empty())
    refuse_conversion(obstacles, target);
  settle_versions(rewriter, target, own <= target);
}

void check_target(const OptionValue& value) {
  if (const int64_t opset = std::get<int64_t>(value);
      opset < kOldestKnownOpset || opset > newest_known_opset())
    throw UsageError(text("graft converts to the opsets from {} to {}, and not to {}",
                          kOldestKnownOpset, newest_known_opset(), opset));
}

}  // namespace
}  // namespace graft::lowering

namespace graft::surgeons {

Surgeon convert_opset() {
  return {.name = "ConvertOpset",
          .summary =
              "Converts the standard operators to another opset, up or down, and fails with the "
              "names of those that it cannot.",
          .options = {{.name = "opset",
                       .type = OptionType::integer,
                       .default_value = "",
                       .help = "The opset that the model is to have.",
                       .required = true,
                       .validate = lowering::check_target},
                      {"at_least", OptionType::boolean, "false",
                       "Leaves a model of a newer opset as it is."}},
          .run = lowering::convert};
}

}  // namespace graft::surgeons
