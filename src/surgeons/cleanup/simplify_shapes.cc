#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "analysis/analysis.h"
#include "analysis/shapes.h"
#include "analysis/size_origins.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/engine.h"
#include "surgeons/cleanup/common.h"

namespace graft::surgeons {
namespace {

// The runtime divides by the other sizes to resolve -1, so a new one needs them all positive.
std::optional<Ints> constant_reshape_target(const NodeFacts& view, const Shape& target) {
  const Shape* in = view.shape(0);
  const bool zero_copies = view.node.int_or("allowzero", 0) == 0;
  const auto spell = [&](const Dim& size, size_t axis) -> std::optional<int64_t> {
    if (size.value() > 0) return size.value();
    if (in && axis < in->size() && equal(size, (*in)[axis]) == Truth::yes) return 0;
    return std::nullopt;
  };
  std::vector<Type> result(1);
  if (!infer_shapes(view, result)) return std::nullopt;

  Ints sizes;
  bool adds_open_size = false;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    const Dim& size = target[axis];
    if (size == -1) {
      sizes.push_back(spell((*result[0].shape)[axis], axis).value_or(-1));
    } else {
      sizes.push_back(size == 0 && zero_copies ? 0 : spell(size, axis).value_or(-1));
      adds_open_size = adds_open_size || sizes.back() == -1;
    }
  }
  const auto positive =
      std::ranges::count_if(target, [](const Dim& size) { return size.value() > 0; });
  if (adds_open_size && positive + 1 != std::ssize(target)) return std::nullopt;
  return sizes;
}

// Expand broadcasts both ways, so 1 keeps whatever size the data has.
std::optional<Ints> constant_expand_target(const NodeFacts& view, Shape target) {
  const Shape* in = view.shape(0);
  for (size_t back = 1; in && back <= std::min(in->size(), target.size()); ++back) {
    Dim& size = target[target.size() - back];
    if (!size.value() && equal(size, (*in)[in->size() - back]) == Truth::yes) size = 1;
  }
  return to_ints(target);
}

bool fix_target(Rewriter& rewriter, const Node& node) {
  const NodeFacts view = rewriter.analysis().of(node);
  const auto target = view.list(1);
  if (!target || view.constant(1) || !node.input(0)) return false;
  const auto sizes = node.is("Reshape") ? constant_reshape_target(view, *target)
                                        : constant_expand_target(view, *target);
  return sizes && cleanup::replace(rewriter, node.output(), [&](Edit& edit) {
           return edit.copy_of(node, {node.input(0), edit.ints(*sizes)}, {{"allowzero", {}}})
               .output();
         });
}

bool make_constant(Rewriter& rewriter, const Node& node) {
  if (!node.op().domain.empty() || node.is("Constant") || !node.output() ||
      has_attribute_references(node) || cleanup::only_names_an_output(node))
    return false;
  bool changed = false;
  for (size_t slot = 0; slot < node.output_count(); ++slot) {
    if (!node.output_is_used(slot)) continue;
    const Value* output = node.output(slot);
    const Facts& facts = rewriter.analysis().facts(output);
    if (facts.contents && facts.constant && cleanup::may_be_stored(output, *facts.constant))
      changed = cleanup::replace(rewriter, output,
                                 [&](Edit& edit) { return edit.constant(*facts.constant); }) ||
                changed;
  }
  return changed || ((node.is("Reshape") || node.is("Expand")) && fix_target(rewriter, node));
}

const Value* stage_from_inputs(Edit& edit, const Value* value) {
  const Facts& facts = edit.analysis().facts(value);
  Inputs parts;
  Ints numbers;
  const auto flush_numbers = [&] {
    if (!numbers.empty()) parts.push_back(edit.ints(std::exchange(numbers, {})));
  };
  for (const Dim& size : *facts.contents) {
    if (size.value()) {
      numbers.push_back(*size.value());
    } else {
      flush_numbers();
      parts.push_back(build::size_from_inputs(edit, size, value));
    }
  }
  flush_numbers();
  const Value* list = build::concat(edit, parts, 0);
  const Ints shape = *to_ints(*facts.type.shape);
  if (shape.empty()) list = build::squeeze(edit, list, {0});
  if (shape.size() > 1) list = build::reshape(edit, list, shape);
  return build::cast(edit, list, facts.type.dtype);
}

// Finds the shape values that take a detour although the sizes of the model's inputs determine
// them: through the Shape of an inner tensor, through a Where, or through an input of higher rank
// than need be. That last is a cache, which cannot be a shared buffer while its shape is read.
class Detours {
 public:
  explicit Detours(Rewriter& rewriter) : analysis_(rewriter.analysis()) {
    for (const Node* node : rewritable_nodes(rewriter.model())) visit(*node);
  }

  /// Those that something else reads, in the order of the graph. The others die with them.
  Inputs ends() const {
    Inputs values = avoidable_;
    const std::unordered_set<const Value*> inner(values.begin(), values.end());
    std::erase_if(values, [&](const Value* value) {
      return std::ranges::all_of(value->uses(), [&](const Use& use) {
        return use.node->output_count() == 1 && inner.contains(use.node->output());
      });
    });
    return values;
  }

 private:
  static constexpr size_t kDetour = SIZE_MAX;

  void visit(const Node& node) {
    const size_t read = rank_read_by(node);
    if (read == 0 || is_in_function(node.graph())) return;
    for (size_t slot = 0; slot < node.output_count(); ++slot) {
      const Facts& facts = analysis_.facts(node.output(slot));
      if (!facts.contents || facts.constant) continue;
      rank_read_[node.output(slot)] = read;
      const auto needs_as_much = [&](const Symbol& symbol) {
        const auto* source =
            SizeOrigins::of(analysis_).source_of(Polynomial::make(symbol), node.output(slot));
        return !source || source->rank >= read;
      };
      if (std::ranges::none_of(*facts.contents,
                               [&](const Dim& size) { return mentions(size, needs_as_much); }))
        avoidable_.push_back(node.output(slot));
    }
  }

  // The highest rank among the inputs whose shapes the node's result comes from.
  size_t rank_read_by(const Node& node) const {
    if (const Value* x = node.input(0); x && (node.is("Shape") || node.is("Size"))) {
      if (!x->is_input() || x->graph().parent()) return kDetour;
      return analysis_.shape(x) ? analysis_.shape(x)->size() : 0;
    }
    size_t rank = node.is("Where") ? kDetour : 0;
    for (const Value* input : node.inputs())
      if (const auto read = rank_read_.find(input); read != rank_read_.end())
        rank = std::max(rank, read->second);
    return rank;
  }

  Analysis& analysis_;
  std::unordered_map<const Value*, size_t> rank_read_;
  Inputs avoidable_;
};

void simplify_all_shapes(Rewriter& rewriter) {
  rewriter.settle({{{}, make_constant}});
  for (const Value* value : Detours(rewriter).ends()) {
    if (value->uses().empty()) continue;
    cleanup::replace(rewriter, value, [&](Edit& edit) { return stage_from_inputs(edit, value); });
  }
}

size_t count_staged_nodes(Inputs pending) {
  std::unordered_set<const Node*> staged;
  while (!pending.empty()) {
    const Node* node = pending.back()->producer();
    pending.pop_back();
    if (node && !node->is_linked() && staged.insert(node).second)
      std::ranges::copy(reads_of(*node), std::back_inserter(pending));
  }
  return staged.size();
}

// How many nodes serve nothing but these values. Those that edits have shared may find new readers.
size_t count_nodes_behind(const Inputs& values, const Inputs& replacements) {
  std::unordered_map<const Value*, size_t> lost_uses;
  std::unordered_set<const Node*> settled;
  for (Inputs pending = replacements; !pending.empty();) {
    const Node* node = pending.back()->producer();
    pending.pop_back();
    if (node && settled.insert(node).second)
      std::ranges::copy(reads_of(*node), std::back_inserter(pending));
  }
  for (const Value* value : values) lost_uses[value] = value->uses().size();
  size_t count = 0;
  for (Inputs pending = values; !pending.empty();) {
    const Node* node = pending.back()->producer();
    pending.pop_back();
    bool is_needed = !node;
    for (size_t slot = 0; !is_needed && slot < node->output_count(); ++slot)
      if (const Value* output = node->output(slot))
        is_needed = lost_uses[output] < output->uses().size();
    if (is_needed || !settled.insert(node).second) continue;
    ++count;
    for (const Value* read : reads_of(*node)) ++lost_uses[pending.emplace_back(read)];
  }
  return count;
}

// The new values share their nodes, so only all of a graph's together tell whether it shrinks.
Outcome shorten_detours(Match& m, Edit& edit, const Inputs& ends) {
  Inputs replacements;
  for (const Value* value : ends)
    GRAFT_TRY(edit.replace(value, replacements.emplace_back(stage_from_inputs(edit, value))));
  const size_t added = count_staged_nodes(replacements);
  const size_t removed = count_nodes_behind(ends, replacements);
  edit.count_as(ends.size());
  if (added <= removed) return Outcome::ok();
  return m.decline("would-grow", "reading sizes from the inputs would take {} nodes in place of {}",
                   added, removed);
}

void shrink_all_shapes(Rewriter& rewriter) {
  rewriter.settle({{{}, make_constant}});
  std::unordered_map<const Graph*, Inputs> ends;
  for (const Value* value : Detours(rewriter).ends()) ends[&value->graph()].push_back(value);
  for (const Graph* graph : rewritable_graphs(rewriter.model())) {
    Inputs& own = ends[graph];
    std::erase_if(own, [](const Value* value) { return value->uses().empty(); });
    if (own.empty()) continue;
    std::ignore = rewriter.rewrite(
        graph->sink(), [&](Match& m, Edit& edit) { return shorten_detours(m, edit, own); });
  }
}

}  // namespace

Surgeon simplify_shapes_without_growth() {
  return {.name = "SimplifyShapes", .declines = {"would-grow"}, .run = shrink_all_shapes};
}

Surgeon simplify_shapes() {
  return {.name = "SimplifyShapes",
          .summary =
              "Turns shape arithmetic into constants, or else computes it from the model's inputs.",
          .run = simplify_all_shapes};
}

}  // namespace graft::surgeons
