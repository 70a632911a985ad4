#include "recognition/heads.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ops/operators.h"
#include "tensor/widening.h"

namespace graft {
namespace {

constexpr size_t kLongestPath = 64;
constexpr int kMostRegroupings = 8;

// `element` as heads in some layout, if its shape and index are those of one.
std::optional<Heads> recognize(Analysis& analysis, const Element& element, const HeadSizes& wanted,
                               const Shape& variables) {
  const Shape* shape = analysis.shape(element.value);
  if (!shape || shape->size() < 3) return std::nullopt;
  for (const HeadLayout layout :
       {HeadLayout::merged, HeadLayout::by_token, HeadLayout::by_head, HeadLayout::transposed}) {
    HeadSizes sizes = wanted;
    sizes.heads = (*shape)[layout <= HeadLayout::by_head ? 1 : 2].value().value_or(0);
    if (layout == HeadLayout::merged) sizes.heads /= wanted.size;
    if (sizes.heads <= 0 || wanted.heads % sizes.heads != 0 || *shape != sizes.shape(layout))
      continue;
    Shape grouped = variables;
    grouped[1] = floor_div(variables[1], wanted.heads / sizes.heads);
    if (element.index == sizes.index(layout, grouped)) return Heads{element.value, layout, sizes};
  }
  return std::nullopt;
}

std::optional<Element> step_through(Analysis& analysis, const Element& element, LookThrough through,
                                    double& factor) {
  const Node* node = element.value->producer();
  if (auto source = step_back(analysis, element); source || !node || through == LookThrough::moves)
    return source;
  // Widening for a more precise product changes no element.
  if (node->is("Cast") && is_float(analysis.dtype(node->input(0))) &&
      holds_every_value(analysis.dtype(element.value), analysis.dtype(node->input(0))))
    return Element{node->input(0), element.index};
  const auto scaling = through == LookThrough::scaling ? scaling_of(analysis, *node) : std::nullopt;
  if (!scaling) return std::nullopt;
  factor *= scaling->second;
  return operand_element(analysis, element, scaling->first);
}

}  // namespace

Shape HeadSizes::shape(HeadLayout layout) const {
  if (layout == HeadLayout::merged) return {batch, tokens, Dim(heads) * size};
  return index(layout, {batch, heads, tokens, size});
}

int64_t HeadSizes::token_axis(HeadLayout layout) {
  if (layout == HeadLayout::transposed) return 3;
  return layout == HeadLayout::by_head ? 2 : 1;
}

Shape HeadSizes::variables() const { return free_index({batch, heads, tokens, size}); }

Shape HeadSizes::index(HeadLayout layout, Shape variables) const {
  if (layout == HeadLayout::merged)
    return {variables[0], variables[2], variables[1] * size + variables[3]};
  std::swap(variables[2], variables[static_cast<size_t>(token_axis(layout))]);
  return variables;
}

std::optional<std::pair<size_t, double>> scaling_of(Analysis& analysis, const Node& node) {
  if (!node.is("Mul") && !node.is("Div")) return std::nullopt;
  if (const auto number = analysis.scalar(node.input(1)))
    return std::pair(0, node.is("Mul") ? *number : 1 / *number);
  if (const auto number = analysis.scalar(node.input(0)); number && node.is("Mul"))
    return std::pair(1, *number);
  return std::nullopt;
}

std::optional<Heads> trace_heads(Analysis& analysis, const Element& start, const HeadSizes& sizes,
                                 LookThrough through) {
  const Shape variables = sizes.variables();
  std::optional<Heads> best;
  Inputs path;
  double factor = 1;
  for (std::optional<Element> at = start; at && path.size() < kLongestPath;) {
    path.push_back(at->value);
    std::optional<Heads> found = recognize(analysis, *at, sizes, variables);
    if (found &&
        (!best || found->sizes.heads < best->sizes.heads || found->layout >= best->layout)) {
      best = std::move(found);
      best->factor = factor;
      best->path = path;
    }
    at = step_through(analysis, *at, through, factor);
  }
  return best;
}

std::vector<Heads> regroupings_of(Analysis& analysis, const Element& start,
                                  const HeadSizes& sizes) {
  const Shape variables = sizes.variables();
  std::vector<Heads> found;
  const Value* value = start.value;
  for (int step = 0; step < kMostRegroupings; ++step) {
    const auto next = std::ranges::find_if(value->uses(), [&](const Use& use) {
      return use.slot == 0 && &use.node->graph() == &value->graph() &&
             (only_reshapes(*use.node) || use.node->is("Transpose"));
    });
    if (next == value->uses().end() || !next->node->output()) break;
    value = next->node->output();
    for (const HeadLayout layout : {HeadLayout::merged, HeadLayout::by_token}) {
      if (analysis.type(value).shape != sizes.shape(layout)) continue;
      const std::vector<Element> sources = trail(analysis, {value, sizes.index(layout, variables)});
      if (std::ranges::find(sources, start) != sources.end())
        found.push_back({value, layout, sizes});
    }
  }
  return found;
}

}  // namespace graft
