// Converts a model one opset at a time. On the way down, an operator that is about to vanish is
// lowered first, while its opset still holds, and what it becomes takes the further steps.
#include "surgeons/lowering/opset_conversion.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/provider_kernels.h"
#include "ops/schema_version.h"
#include "ops/version_converter.h"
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

// ONNX Runtime has the same norm under another name, in every opset.
Rewrite keeping_kernel(const std::string& provider, const Rewrite& otherwise) {
  return [=](Match& m, Edit& edit) {
    constexpr OpId kOwn = "SimplifiedLayerNormalization";
    const Node& node = m.root();
    const Value *x = node.input(0), *scale = node.input(1);
    const DType dtype = m.dtype(x);
    const bool fits = scale && (dtype == DType::float32 || dtype == DType::float16) &&
                      m.dtype(scale) == dtype && provider_runs(provider, kOwn, dtype) &&
                      m.prove_last_axis(node.int_or("axis", -1), x) &&
                      m.prove_shape(scale, "[H]") && m.prove_shape(x, "[..., H]");
    if (!fits) return otherwise(m, edit);
    const Attributes attributes = {{"axis", int64_t{-1}},
                                   {"epsilon", node.float_or("epsilon", 1e-5F)}};
    return replace_outputs(m, edit, {edit.op(kOwn, {x, scale}, attributes)});
  };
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

class Conversion {
 public:
  Conversion(Rewriter& rewriter, const OpsetGoal& goal)
      : rewriter_(rewriter),
        target_(goal.opset),
        provider_(goal.provider),
        callers_(rewriter.model()) {}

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
    if (Rewrite own = own_lowering(node, target_))
      return node.is("RMSNormalization") && !provider_.empty() ? keeping_kernel(provider_, own)
                                                               : own;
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
  std::string provider_;
  Callers callers_;
  std::set<const Node*> left_behind_;
  std::vector<Obstacle> obstacles_;
};

}  // namespace

std::set<int64_t> opsets_of(const Model& model) {
  std::set<int64_t> versions = {model.opsets.version()};
  for (const auto& function : model.functions) versions.insert(function->opsets.version());
  versions.erase(0);
  return versions;
}

std::vector<Obstacle> convert_nodes(Rewriter& rewriter, const OpsetGoal& goal) {
  return Conversion(rewriter, goal).run();
}

}  // namespace graft::lowering
