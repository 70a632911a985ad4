#include "surgeons/moe/linear.h"

#include <algorithm>

#include "graft/questions.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "recognition/nbits.h"

namespace graft::surgeons {
namespace {

constexpr int kMostCasts = 8;

bool keeps_numbers(Analysis& analysis, const Node& node) {
  if (node.input_count() == 1 && (node.is("Max") || node.is("Min") || node.is("Sum"))) return true;
  const auto is_index = [&](const Value* value) {
    return analysis.dtype(value) == DType::int32 || analysis.dtype(value) == DType::int64;
  };
  return is_float_cast(analysis, node) ||
         (is_cast(node) && is_index(node.input(0)) && is_index(node.output()));
}

std::optional<int64_t> fixed_length(const Shape* shape, size_t axis) {
  const auto length = shape && axis < shape->size() ? (*shape)[axis].value() : std::nullopt;
  return length > 0 ? length : std::nullopt;
}

std::optional<Contraction> of_matrices(Analysis& analysis, const Element& element,
                                       const std::string& name) {
  const Node& node = *element.value->producer();
  const Shape *a = analysis.shape(node.input(0)), *b = analysis.shape(node.input(1));
  if (!a || !b || a->size() < 2 || b->size() < 2 || node.float_or("alpha", 1) != 1)
    return std::nullopt;
  const bool turns_a = node.int_or("transA", 0) != 0, turns_b = node.int_or("transB", 0) != 0;
  const auto length = fixed_length(a, a->size() - (turns_a ? 2 : 1));
  if (!length || length != fixed_length(b, b->size() - (turns_b ? 1 : 2))) return std::nullopt;
  const Dim variable = index_below(name, *length);
  const auto operand = [&](size_t slot, bool is_turned) {
    Shape index = element.index, shape = *analysis.shape(element.value);
    const size_t last = index.size() - 1;
    index[last - slot] = variable;
    shape[last - slot] = *length;
    for (Shape* list : {&index, &shape})
      if (is_turned) std::swap((*list)[last], (*list)[last - 1]);
    return broadcast_element(analysis, node.input(slot), index, shape);
  };
  const auto left = operand(0, turns_a), right = operand(1, turns_b);
  if (!left || !right) return std::nullopt;
  return Contraction{&node, *left, *right, variable, *length};
}

std::optional<Contraction> of_summed_product(Analysis& analysis, const Element& element,
                                             const std::string& name) {
  const Node& node = *element.value->producer();
  const auto axes = analysis.of(node).reduced_axes();
  if (!axes || axes->size() != 1) return std::nullopt;
  const auto length = fixed_length(analysis.shape(node.input(0)), axes->front());
  if (!length) return std::nullopt;
  const Dim variable = index_below(name, *length);
  Shape index = element.index;
  const auto place = index.begin() + static_cast<ptrdiff_t>(axes->front());
  index.insert(node.int_or("keepdims", 1) != 0 ? index.erase(place) : place, variable);
  const Element term = origin_of(analysis, {node.input(0), index});
  if (!produced_by(term.value, "Mul")) return std::nullopt;
  const auto left = operand_element(analysis, term, 0), right = operand_element(analysis, term, 1);
  if (!left || !right) return std::nullopt;
  return Contraction{&node, *left, *right, variable, *length};
}

bool is_stored(Analysis& analysis, const Value* value) {
  const Node* node = produced_by(value, "DequantizeLinear");
  return analysis.constant(value) ||
         (node && std::ranges::all_of(node->inputs(), [&](const Value* operand) {
            return !operand || analysis.constant(operand);
          }));
}

std::optional<Element> stored_copy(Analysis& analysis, const std::vector<Element>& copies) {
  const auto found = std::ranges::find_if(
      copies, [&](const Element& copy) { return is_stored(analysis, copy.value); });
  return found == copies.end() ? std::nullopt : std::optional(*found);
}

// A GatherND with one coordinate is a Gather along the first axis.
std::optional<Stored> read_gathered(Analysis& analysis, const Element& element) {
  const Node* node = element.value->producer();
  if (!node || !(node->is("Gather") || node->is("GatherND"))) return std::nullopt;
  const Shape* ids = analysis.shape(node->input(1));
  const std::optional<size_t> axis = analysis.of(*node).axis(0);
  const bool has_coordinates = node->is("GatherND");
  if (!ids || !axis || node->int_or("batch_dims", 0) != 0 ||
      (has_coordinates && (ids->empty() || ids->back() != 1)))
    return std::nullopt;
  const auto experts = fixed_length(analysis.shape(node->input(0)), *axis);
  if (!experts) return std::nullopt;

  Shape index = element.index;
  const auto first = index.begin() + static_cast<ptrdiff_t>(*axis);
  const auto last = first + std::ssize(*ids) - (has_coordinates ? 1 : 0);
  Element choice{node->input(1), Shape(first, last)};
  if (has_coordinates) choice.index.emplace_back(0);
  const std::optional<double> number = analysis.scalar(choice.value);
  const auto fixed =
      number ? normalize_axis(static_cast<int64_t>(*number), static_cast<size_t>(*experts))
             : std::nullopt;
  index.insert(index.erase(first, last),
               fixed ? Dim(static_cast<int64_t>(*fixed)) : expert_variable(*experts));
  const auto stack = stored_copy(analysis, copies_of(analysis, {node->input(0), index}));
  if (!stack) return std::nullopt;
  return fixed ? Stored{*stack} : Stored{*stack, choice, *experts};
}

std::optional<Stored> read_stored(Analysis& analysis, const std::optional<Element>& element) {
  if (!element) return std::nullopt;
  const std::vector<Element> copies = copies_of(analysis, *element);
  if (const auto stored = stored_copy(analysis, copies)) return Stored{*stored};
  return read_gathered(analysis, copies.back());
}

std::optional<Linear> of_nbits(Analysis& analysis, const Element& element,
                               const std::string& name) {
  const Node& node = *element.value->producer();
  const int64_t length = node.int_or("K", 0);
  if (length <= 0 || element.index.empty() || !node.input(nbits::kCodes) ||
      node.input(nbits::kGroupIndex) ||
      length != fixed_length(analysis.shape(node.input(0)), element.index.size() - 1))
    return std::nullopt;
  const Dim variable = index_below(name, length);
  Element input{node.input(0), element.index};
  input.index.back() = variable;
  return Linear{&node,
                input,
                variable,
                length,
                {{node.input(nbits::kCodes), {element.index.back(), variable}}}};
}

// With the bias that the node itself adds.
std::optional<Linear> of_product(Analysis& analysis, const Element& element,
                                 const std::string& name) {
  std::optional<Linear> linear;
  if (produced_by(element.value, nbits::kOp)) {
    linear = of_nbits(analysis, element, name);
  } else if (const auto sum = read_contraction(analysis, element, name)) {
    for (const auto& [input, factor] :
         {std::pair(sum->left, sum->right), std::pair(sum->right, sum->left)})
      if (const auto weight = linear ? std::nullopt : read_stored(analysis, factor))
        linear = Linear{sum->node, input, sum->variable, sum->length, *weight};
  }
  if (!linear) return linear;
  const Node& node = *linear->node;
  const size_t slot = node.is(nbits::kOp) ? size_t{nbits::kBias} : 2;
  if (!node.input(slot)) return linear;
  linear->bias = read_stored(analysis, operand_element(analysis, element, slot));
  return linear->bias && node.float_or("beta", 1) == 1 ? linear : std::nullopt;
}

}  // namespace

std::vector<Element> copies_of(Analysis& analysis, Element element) {
  std::vector<Element> copies = trail(analysis, std::move(element));
  for (int casts = 0; casts < kMostCasts; ++casts) {
    const Node* node = copies.back().value->producer();
    if (!node || !keeps_numbers(analysis, *node)) break;
    std::ranges::move(trail(analysis, {node->input(0), copies.back().index}),
                      std::back_inserter(copies));
  }
  return copies;
}

Element origin_of(Analysis& analysis, const Element& element) {
  return copies_of(analysis, element).back();
}

std::optional<Contraction> read_contraction(Analysis& analysis, const Element& element,
                                            const std::string& name) {
  const Node* node = element.value->producer();
  if (!node || has_attribute_references(*node)) return std::nullopt;
  if (node->is("MatMul") || node->is("Gemm")) return of_matrices(analysis, element, name);
  return node->is("ReduceSum") ? of_summed_product(analysis, element, name) : std::nullopt;
}

Dim expert_variable(int64_t experts) { return index_below("expert", experts); }

std::optional<Linear> read_linear(Analysis& analysis, const Element& element,
                                  const std::string& name) {
  const Element result = origin_of(analysis, element);
  if (!produced_by(result.value, "Add")) return of_product(analysis, result, name);
  for (size_t slot = 0; slot < 2; ++slot) {
    const auto bias = read_stored(analysis, operand_element(analysis, result, slot));
    const auto product = bias ? operand_element(analysis, result, 1 - slot) : std::nullopt;
    auto linear =
        product ? of_product(analysis, origin_of(analysis, *product), name) : std::nullopt;
    if (!linear || linear->bias) continue;
    linear->bias = bias;
    return linear;
  }
  return std::nullopt;
}

}  // namespace graft::surgeons
