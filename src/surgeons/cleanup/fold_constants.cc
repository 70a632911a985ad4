#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <unordered_set>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/evaluate.h"
#include "ops/operators.h"
#include "surgeons/cleanup/common.h"

namespace graft::surgeons {
namespace {

using cleanup::kLargestOperand;
using cleanup::kMostBytesAdded;

// The most nodes that are folded along with the one that reads them.
constexpr size_t kLargestGroup = 12;

// The results that depend on constants alone, but were not stored.
using Unfolded = std::unordered_set<const Value*>;

// Its results are streamed from the original file and never held.
bool has_recipe(const Node& node) {
  const Operator* op = find_operator(node.op());
  return op && op->recipe;
}

// A runtime looks for the quantization operators in order to pick its integer kernels.
bool must_stay(const Node& node) {
  if (node.is("Constant"))
    return is_in_function(node.graph()) || node.graph().model().ir_version < 4 ||
           node.output()->is_output();
  return !node.op().domain.empty() || node.is("DequantizeLinear") || node.is("QuantizeLinear") ||
         may_be_random(node.op()) || cleanup::only_names_an_output(node) ||
         !node.subgraphs().empty() || has_attribute_references(node);
}

bool is_read_only_by(const Value& value, const Node& node) {
  return !value.is_input() &&
         std::ranges::all_of(value.uses(), [&](const Use& use) { return use.node == &node; });
}

// The distinct inputs whose elements the node reads.
Inputs operands_of(const Node& node) {
  Inputs values = node.is("CastLike") ? Inputs{node.input(0)} : node.inputs();
  std::erase(values, nullptr);
  std::ranges::sort(values, {}, &Value::id);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

std::optional<double> element_count(const Type& type) {
  const std::optional<Ints> shape = type.shape ? to_ints(*type.shape) : std::nullopt;
  if (!shape) return std::nullopt;
  return std::accumulate(shape->begin(), shape->end(), 1.0, std::multiplies<>());
}

// The folding of one node.
class Fold {
 public:
  Fold(Rewriter& rewriter, const Node& node)
      : rewriter_(rewriter),
        analysis_(rewriter.analysis()),
        node_(node),
        size_limit_(rewriter.options().get<int64_t>("size_limit")) {}

  /// Whether the node's results are constant, and nothing that they come from was left unfolded.
  bool is_candidate() const {
    if (!may_go(node_)) return false;
    const Tensor* known = node_.output_count() == 1 ? analysis_.constant(node_.output()) : nullptr;
    if (known && known->size() <= kLargestOperand)
      return cleanup::may_be_stored(node_.output(), *known);
    if (node_.input_count() == 0) return known != nullptr;
    return std::ranges::all_of(operands_of(node_),
                               [&](const Value* operand) { return is_stored_constant(operand); });
  }

  Outcome compute() {
    std::vector<Type> types;
    for (size_t slot = 0; slot < node_.output_count(); ++slot) {
      const Facts& facts = analysis_.facts(node_.output(slot));
      types.push_back(facts.type);
      if (facts.constant) results_.push_back(*facts.constant);
    }
    if (node_.is("Constant")) return Outcome::ok();
    if (!has_recipe(node_)) GRAFT_TRY(prove_within_limit(node_.output()));
    GRAFT_TRY(prove_model_does_not_grow(types));
    if (results_.size() == types.size()) return Outcome::ok();

    const NodeFacts view = analysis_.of(node_);
    auto evaluated = evaluate_as_recipes(view, types);
    if (!evaluated) evaluated = evaluate(view, types, size_limit_);
    if (!evaluated) return why_not_evaluated();
    results_ = *std::move(evaluated);
    // Some sizes, such as NonZero's, are known only now.
    for (size_t slot = 0; slot < types.size(); ++slot)
      types[slot] = {results_[slot].dtype(), to_shape(results_[slot].shape())};
    return prove_model_does_not_grow(types);
  }

  bool depends_only_on_constants(const Unfolded& unfolded) const {
    for (size_t slot = 0; slot < node_.input_count(); ++slot) {
      const Value* operand = node_.input(slot);
      if (operand && !(node_.is("CastLike") && slot == 1) && !unfolded.contains(operand) &&
          !is_stored_constant(operand))
        return false;
    }
    return node_.output_count() == 1 && find_operator(node_.op()) && may_go(node_);
  }

  /// A weight that is widened, scaled and narrowed again grows only on the way, and one that is
  /// divided by its own norm is shared only on the way. This takes the node together with the
  /// unfolded ones before it, if the end is no larger than the constants that go with them.
  bool compute_group(const Unfolded& unfolded) {
    const Inputs group = group_of(unfolded);
    const auto is_inside = [&](const Value* value) {
      return !value->is_input() && std::ranges::all_of(value->uses(), [&](const Use& use) {
        return std::ranges::count(group, use.node, [](const Value* v) { return v->producer(); });
      });
    };
    if (group.size() < 2 || !std::all_of(group.begin() + 1, group.end(), is_inside)) return false;

    std::unordered_set<const Value*> freed;
    double freed_bytes = 0, freed_elements = 0;
    for (const Value* member : group) {
      for (const Value* operand : operands_of(*member->producer())) {
        if (unfolded.contains(operand) || !is_inside(operand) || !freed.insert(operand).second)
          continue;
        freed_bytes += static_cast<double>(analysis_.constant(operand)->byte_size());
        freed_elements += static_cast<double>(analysis_.constant(operand)->size());
      }
    }
    // On the way the elements may be wider, but there may not be more of them.
    const auto is_bounded = [&](const Value* member) {
      return element_count(analysis_.type(member)).value_or(HUGE_VAL) <= freed_elements;
    };
    const Type& type = analysis_.type(node_.output());
    if (!std::ranges::all_of(group, is_bounded) ||
        *element_count(type) * bit_width(type.dtype) / 8 > freed_bytes)
      return false;
    std::map<const Value*, Facts> computed;
    const std::optional<Tensor>& result = facts_in_group(node_.output(), computed).constant;
    if (!result || !cleanup::may_be_stored(node_.output(), *result)) return false;
    results_ = {*result};
    return true;
  }

  Outcome commit() const {
    return rewriter_.rewrite(node_, [&](Match&, Edit& edit) {
      for (size_t slot = 0; slot < results_.size(); ++slot)
        if (node_.output_is_used(slot))
          GRAFT_TRY(edit.replace(node_.output(slot), edit.constant(results_[slot])));
      return Outcome::ok();
    });
  }

 private:
  static bool may_go(const Node& node) {
    bool used = false;
    for (size_t slot = 0; slot < node.output_count(); ++slot)
      used = used || node.output_is_used(slot);
    return used && node.output() && !must_stay(node);
  }

  bool is_stored_constant(const Value* value) const {
    return cleanup::is_stored(*value) && analysis_.constant(value);
  }

  // The node's result, and then the unfolded values that it comes from. Empty if they are too many.
  Inputs group_of(const Unfolded& unfolded) const {
    Inputs group = {node_.output()};
    for (size_t done = 0; done < group.size(); ++done) {
      if (done > kLargestGroup) return {};
      for (const Value* operand : operands_of(*group[done]->producer())) {
        if (!unfolded.contains(operand) && !is_stored_constant(operand)) return {};
        if (unfolded.contains(operand) && std::ranges::count(group, operand) == 0)
          group.push_back(operand);
      }
    }
    return group;
  }

  const Facts& facts_in_group(const Value* value, std::map<const Value*, Facts>& computed) const {
    const auto [entry, is_new] = computed.try_emplace(value, analysis_.facts(value));
    Facts& facts = entry->second;
    if (!is_new || facts.constant) return facts;
    const Node& node = *value->producer();
    NodeFacts view = analysis_.of(node);
    for (const Value* operand : operands_of(node))
      for (size_t slot = 0; slot < node.input_count(); ++slot)
        if (node.input(slot) == operand) view.inputs[slot] = &facts_in_group(operand, computed);
    auto results = evaluate_as_recipes(view, {facts.type});
    if (!results) results = evaluate(view, {facts.type}, size_limit_);
    if (results) facts.constant = results->front();
    return facts;
  }

  Outcome prove_within_limit(const Value* value) const {
    const double count = element_count(analysis_.type(value)).value_or(0);
    if (count <= static_cast<double>(size_limit_)) return Outcome::ok();
    return Outcome::declined("too-large", text("{} has {:.0f} elements, and size_limit is {}",
                                               value, count, size_limit_));
  }

  Outcome why_not_evaluated() const {
    const Operator* op = find_operator(node_.op());
    if (op) GRAFT_TRY(prove_within_limit(node_.output()));
    if (op && !op->has(Trait::moves_data))
      for (const Value* operand : operands_of(node_)) GRAFT_TRY(prove_within_limit(operand));
    return Outcome::declined("not-evaluated",
                             text("graft does not evaluate {} for these inputs", node_.op()));
  }

  Outcome prove_model_does_not_grow(const std::vector<Type>& types) const {
    double elements = 0;
    double added = 0;
    for (const Type& type : types) {
      const double count = element_count(type).value_or(0);
      elements += count;
      added += count * bit_width(type.dtype) / 8;
    }
    if (elements <= kLargestOperand) return Outcome::ok();

    const Value* shared = nullptr;
    for (const Value* operand : operands_of(node_)) {
      const Tensor* tensor = analysis_.constant(operand);
      if (is_read_only_by(*operand, node_)) {
        added -= static_cast<double>(tensor->byte_size());
      } else if (!shared && tensor->size() > kLargestOperand) {
        shared = operand;
      }
    }
    if (shared && added > 0)
      return Outcome::declined("shared-weight",
                               text("{} has other uses, so it would be stored twice", shared));
    if (added <= kMostBytesAdded) return Outcome::ok();
    return Outcome::declined("would-grow", text("storing {} would add {:.0f} bytes to the model",
                                                node_.output(), added));
  }

  Rewriter& rewriter_;
  Analysis& analysis_;
  const Node& node_;
  int64_t size_limit_;
  std::vector<Tensor> results_;
};

void fold_node(Rewriter& rewriter, const Node& node, Unfolded& unfolded) {
  Fold fold(rewriter, node);
  const bool is_constant = fold.depends_only_on_constants(unfolded);
  if (!fold.is_candidate()) {
    if (is_constant && fold.compute_group(unfolded)) std::ignore = fold.commit();
  } else if (const Outcome outcome = fold.compute()) {
    std::ignore = fold.commit();
  } else {
    rewriter.decline(node, outcome);
  }
  if (is_constant && node.is_linked()) unfolded.insert(node.output());
}

void fold_all_nodes(Rewriter& rewriter) {
  cleanup::unlist_constants(rewriter);
  Unfolded unfolded;
  rewriter.settle(
      {{{}, [&](Rewriter&, const Node& node) { fold_node(rewriter, node, unfolded); }}});
}

void check_size_limit(const OptionValue& value) {
  if (std::get<int64_t>(value) < 0) throw UsageError("size_limit must not be negative");
}

}  // namespace

Surgeon fold_constants() {
  return {.name = "FoldConstants",
          .summary =
              "Computes the nodes whose inputs are all constant and stores their results, unless "
              "the model would grow.",
          .options = {{.name = "size_limit",
                       .type = OptionType::integer,
                       .default_value = "65536",
                       .help = "The most elements to compute for one node. Weights that are only "
                               "transposed, reshaped, cut, joined, cast, summed, or put through "
                               "plain arithmetic are streamed, at any size.",
                       .validate = check_size_limit}},
          .declines = {"not-evaluated", "shared-weight", "too-large", "would-grow"},
          .run = fold_all_nodes};
}

}  // namespace graft::surgeons
