#include <algorithm>
#include <set>
#include <unordered_set>

#include "analysis/analysis.h"
#include "analysis/shapes.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "rewrite/build.h"
#include "rewrite/sweep.h"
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
    if (facts.contents && facts.constant)
      changed = cleanup::replace(rewriter, output,
                                 [&](Edit& edit) { return edit.constant(*facts.constant); }) ||
                changed;
  }
  return changed || ((node.is("Reshape") || node.is("Expand")) && fix_target(rewriter, node));
}

const Value* stage_from_inputs(Edit& edit, const Facts& facts) {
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
      parts.push_back(build::size_from_inputs(edit, size));
    }
  }
  flush_numbers();
  const Value* list = build::concat(edit, parts, 0);
  const Ints shape = *to_ints(*facts.type.shape);
  if (shape.empty()) list = build::squeeze(edit, list, {0});
  if (shape.size() > 1) list = build::reshape(edit, list, shape);
  return build::cast(edit, list, facts.type.dtype);
}

// Finds the shape values that take a detour, through the Shape of an inner tensor or through a
// Where, although the sizes of the model's inputs determine them.
class Detours {
 public:
  explicit Detours(Rewriter& rewriter) : analysis_(rewriter.analysis()) {
    for (const Value* input : analysis_.model().graph().inputs())
      for (const Dim& size : analysis_.type(input).shape.value_or(Shape()))
        if (const Symbol* symbol = as_symbol(size))
          input_sizes_.emplace(symbol->kind, symbol->name);
    for_each_node(rewriter, [&](const Node& node) { visit(node); });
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
  void visit(const Node& node) {
    if (!takes_detour(node) || is_in_function(node.graph())) return;
    for (size_t slot = 0; slot < node.output_count(); ++slot) {
      const Facts& facts = analysis_.facts(node.output(slot));
      if (!facts.contents || facts.constant) continue;
      detoured_.insert(node.output(slot));
      const auto is_foreign = [&](const Symbol& symbol) {
        return !input_sizes_.contains({symbol.kind, symbol.name});
      };
      if (std::ranges::none_of(*facts.contents,
                               [&](const Dim& size) { return mentions(size, is_foreign); }))
        avoidable_.push_back(node.output(slot));
    }
  }

  bool takes_detour(const Node& node) const {
    if (const Value* x = node.input(0); x && (node.is("Shape") || node.is("Size")))
      return !x->is_input() || x->graph().parent();
    return node.is("Where") || std::ranges::any_of(node.inputs(), [&](const Value* input) {
             return detoured_.contains(input);
           });
  }

  Analysis& analysis_;
  std::set<std::pair<Symbol::Kind, std::string>> input_sizes_;
  std::unordered_set<const Value*> detoured_;
  Inputs avoidable_;
};

void run(Rewriter& rewriter) {
  settle(rewriter, [&](const Node& node) { return make_constant(rewriter, node); });
  for (const Value* value : Detours(rewriter).ends()) {
    if (value->uses().empty()) continue;
    cleanup::replace(rewriter, value, [&](Edit& edit) {
      return stage_from_inputs(edit, rewriter.analysis().facts(value));
    });
  }
}

}  // namespace

Surgeon simplify_shapes() {
  return {.name = "SimplifyShapes",
          .summary =
              "Turns shape arithmetic into constants, or else computes it from the model's inputs.",
          .run = run};
}

}  // namespace graft::surgeons
