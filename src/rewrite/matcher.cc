#include "rewrite/matcher.h"

#include <algorithm>
#include <optional>

#include "graft/error.h"
#include "ir/walk.h"
#include "ops/operators.h"

namespace graft {
namespace {

// Nearly anything is one operator away from a smaller pattern.
constexpr int kFewestNodesOfNearMatch = 4;

// Depth-first search over a stack of goals, each "this Var must match that value".
class Search {
 public:
  /// With `slip`, one inner node may be of the wrong operator, and is noted there.
  Search(const Pattern& pattern, const Node& root, Analysis& analysis, const OnMatch& on_match,
         std::optional<Slip>* slip = nullptr)
      : pattern_(pattern),
        root_(root),
        analysis_(analysis),
        on_match_(on_match),
        slip_(slip),
        bindings_(pattern.size()) {}

  bool run() { return match(pattern_.root(), {root_.output(), &root_}); }

 private:
  struct Goal {
    Var var;
    const Value* value;
  };

  bool solve() {
    if (goals_.empty()) return on_match_(bindings_);
    const Goal goal = goals_.back();
    goals_.pop_back();
    const Value* bound = bindings_[goal.var.index].value;
    const bool stopped = bound ? bound == goal.value && solve()
                               : match(goal.var, {goal.value, goal.value->producer()});
    goals_.push_back(goal);
    return stopped;
  }

  bool match(Var var, Match::Binding candidate) {
    const Pattern::Element& element = pattern_.element(var);
    const bool is_leaf = element.kind == Pattern::Element::Kind::value ||
                         element.kind == Pattern::Element::Kind::constant;
    bindings_[var.index] = {candidate.value,
                            element.kind == Pattern::Element::Kind::op ? candidate.node : nullptr};
    bool stopped = false;
    if (is_leaf) {
      stopped =
          (element.kind == Pattern::Element::Kind::value || analysis_.constant(candidate.value)) &&
          solve();
    } else if (element.kind == Pattern::Element::Kind::any_of) {
      stopped = std::ranges::any_of(element.operands, [&](const Operand& alternative) {
        const Value* bound = bindings_[alternative.first.index].value;
        return bound ? bound == candidate.value && solve() : match(alternative.first, candidate);
      });
    } else if (fits(element, candidate)) {
      stopped = match_operator(element, *candidate.node);
    }
    bindings_[var.index] = {};
    return stopped;
  }

  bool match_operator(const Pattern::Element& element, const Node& node) {
    const OpId needed(element.name, element.domain);
    const bool slips = !node.is(needed);
    if (slips && (!slip_ || *slip_ || &node == &root_)) return false;
    if (slips) *slip_ = {&node, needed};
    const bool swaps = commutes(node) && node.input(0) != node.input(1);
    const bool stopped = match_inputs(element, node, 0, 0, false) ||
                         (swaps && match_inputs(element, node, 0, 0, true));
    if (slips) slip_->reset();
    return stopped;
  }

  bool fits(const Pattern::Element& element, Match::Binding candidate) const {
    const Node* node = candidate.node;
    return node && &node->graph() == &root_.graph() &&
           (node == &root_ || candidate.value->output_slot() == element.output_slot) &&
           node->overload.empty() && !has_attribute_references(*node);
  }

  // Turns the operands from `index` on, which start at `slot`, into goals.
  bool match_inputs(const Pattern::Element& element, const Node& node, size_t index, size_t slot,
                    bool swapped) {
    if (index == element.operands.size()) {
      for (; slot < node.input_count(); ++slot)
        if (node.input(slot)) return false;
      return solve();
    }
    const auto input = [&](size_t at) { return node.input(swapped && at < 2 ? 1 - at : at); };
    const auto proceed = [&](std::initializer_list<Goal> goals, size_t slots) {
      if (std::ranges::any_of(goals, [](const Goal& goal) { return !goal.value; })) return false;
      goals_.insert(goals_.end(), goals);
      const bool stopped = match_inputs(element, node, index + 1, slot + slots, swapped);
      goals_.resize(goals_.size() - goals.size());
      return stopped;
    };
    const auto& [kind, first, second] = element.operands[index];
    switch (kind) {
      case Operand::Kind::one:
        return proceed({{first, input(slot)}}, 1);
      case Operand::Kind::either_order:
        return proceed({{first, input(slot)}, {second, input(slot + 1)}}, 2) ||
               proceed({{second, input(slot)}, {first, input(slot + 1)}}, 2);
      case Operand::Kind::maybe:
        return input(slot) ? proceed({{first, input(slot)}}, 1) : proceed({}, 1);
      case Operand::Kind::absent:
        return !input(slot) && proceed({}, 1);
      case Operand::Kind::rest:
        break;
    }
    return solve();
  }

  const Pattern& pattern_;
  const Node& root_;
  Analysis& analysis_;
  const OnMatch& on_match_;
  std::optional<Slip>* slip_;
  std::vector<Match::Binding> bindings_;
  std::vector<Goal> goals_;
};

void collect_roots(const Pattern& pattern, Var var, std::vector<OpId>& ops) {
  const Pattern::Element& element = pattern.element(var);
  if (element.kind == Pattern::Element::Kind::any_of) {
    for (const Operand& alternative : element.operands)
      collect_roots(pattern, alternative.first, ops);
  } else if (element.kind != Pattern::Element::Kind::op) {
    throw UsageError("the root of a pattern must be an operator");
  } else if (const OpId op(element.name, element.domain); std::ranges::find(ops, op) == ops.end()) {
    ops.push_back(op);
  }
}

}  // namespace

bool for_each_match(const Pattern& pattern, const Node& root, Analysis& analysis,
                    const OnMatch& on_match) {
  return Search(pattern, root, analysis, on_match).run();
}

bool for_each_near_match(const Pattern& pattern, const Node& root, Analysis& analysis,
                         const OnNearMatch& on_match) {
  std::optional<Slip> slip;
  const OnMatch if_near = [&](const std::vector<Match::Binding>& bindings) {
    const auto nodes = std::ranges::count_if(bindings, [](const auto& b) { return b.node; });
    return slip && nodes >= kFewestNodesOfNearMatch && on_match(bindings, *slip);
  };
  return Search(pattern, root, analysis, if_near, &slip).run();
}

std::vector<OpId> root_operators(const Pattern& pattern) {
  if (pattern.size() == 0) throw UsageError("a pattern is empty");
  std::vector<OpId> ops;
  collect_roots(pattern, pattern.root(), ops);
  return ops;
}

}  // namespace graft
