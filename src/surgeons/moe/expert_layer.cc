#include "surgeons/moe/expert_layer.h"

#include <algorithm>

#include "ir/symbolic.h"

namespace graft::surgeons {
namespace {

template <class... Args>
Outcome not_routed(Format<Args...> format, const Args&... arguments) {
  return Outcome::declined("not-routed", text<Args...>(format, arguments...));
}

Dim flat_position(const Shape& index, const Shape& shape) {
  Dim position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    position = position * shape[axis] + index[axis];
  return position;
}

// Any element of a value that has features on its last axis.
std::optional<Element> any_element(Analysis& analysis, const Value* value) {
  const Shape* shape = analysis.shape(value);
  if (!shape || shape->empty()) return std::nullopt;
  return Element{value, free_index(*shape)};
}

std::optional<Linear> read_down(Analysis& analysis, const std::optional<Element>& element) {
  return element ? read_linear(analysis, *element, "inner") : std::nullopt;
}

class LayerReader {
 public:
  LayerReader(Analysis& analysis, const Element& result, ExpertLayer& layer)
      : analysis_(analysis), shape_(*analysis.shape(result.value)), layer_(layer) {
    layer.result = result.value;
    layer.column = result.index.back();
    token_ = flat_position({result.index.begin(), result.index.end() - 1}, shape_);
  }

  Outcome add_expert(const Linear& down) {
    const auto unit = read_gated_unit(analysis_, down.input);
    const auto gate = unit ? read_linear(analysis_, unit->gate, "hidden") : std::nullopt;
    const auto up = gate ? read_linear(analysis_, unit->up, "hidden") : std::nullopt;
    if (!up)
      return Outcome::declined(
          "activation", text("{} is not a SwiGLU of two products with weights", down.input.value));
    const GatedExpert& first = layer_.experts.empty()
                                   ? GatedExpert{*gate, *up, down, unit->activation}
                                   : layer_.experts.front();
    if (unit->activation != first.activation)
      return Outcome::declined("activation",
                               text("{} has other constants than expert 0", down.input.value));
    if (shape_.back() != gate->length || down.length != first.down.length)
      return Outcome::declined("weight-layout",
                               text("the sizes of {} do not fit the other experts", *down.node));
    for (const Linear* reader : {&*gate, &*up})
      if (reader->length != first.gate.length ||
          origin_of(analysis_, reader->input) != origin_of(analysis_, first.gate.input))
        return not_routed("{} and {} read different inputs", *reader->node, *first.gate.node);
    layer_.experts.push_back({*gate, *up, down, unit->activation});
    return Outcome::ok();
  }

  /// `choice` and `share` are a token's, for the one of its choices that `slot` counts.
  Outcome finish(const Element& choice, const Element& share, const Dim& slot) {
    const Linear& gate = layer_.experts.front().gate;
    GRAFT_TRY(find_rows(gate.input, gate.variable, gate.length, layer_.input));
    GRAFT_TRY(find_rows(choice, slot, layer_.k, layer_.choices));
    return find_rows(share, slot, layer_.k, layer_.shares);
  }

 private:
  // A value that has a row for each token, with a copy of the element in that column. At best its
  // rows are its last axis.
  Outcome find_rows(const Element& element, const Dim& column, int64_t width, const Value*& rows) {
    const Dim size = product(shape_, 0, shape_.size() - 1) * width;
    for (const Element& copy : copies_of(analysis_, element)) {
      const Shape* shape = analysis_.shape(copy.value);
      if (!shape || product(*shape) != size ||
          flat_position(copy.index, *shape) != token_ * width + column)
        continue;
      rows = copy.value;
      if (!shape->empty() && shape->back() == width) break;
    }
    if (rows) return Outcome::ok();
    return not_routed("{} is not proved to have a row of {} for each token of {}", element.value,
                      width, layer_.result);
  }

  Analysis& analysis_;
  const Shape& shape_;
  ExpertLayer& layer_;
  Dim token_ = 0;
};

// All of the expert's weights are gathered by that one choice, or none are gathered.
Outcome prove_picked_alike(Analysis& analysis, const GatedExpert& expert, const Stored& model) {
  const auto is_alike = [&](const Stored& stored) {
    if (!stored.choice || !model.choice) return !stored.choice && !model.choice;
    return stored.experts == model.experts &&
           origin_of(analysis, *stored.choice) == origin_of(analysis, *model.choice);
  };
  for (const Linear* linear : {&expert.gate, &expert.up, &expert.down})
    if (!is_alike(linear->weight) || (linear->bias && !is_alike(*linear->bias)))
      return not_routed("the weights of {} are not picked as the others are", *linear->node);
  return Outcome::ok();
}

Outcome read_branches(Analysis& analysis, const Value* selected, std::vector<Branch>& branches,
                      ExpertLayer& layer) {
  const Value* sum = nullptr;
  GRAFT_TRY(join_branches(analysis, branches, sum));
  const Value* shares = branches.front().routing_weights;
  const std::optional<Element> result = any_element(analysis, sum);
  const Shape *shape = analysis.shape(sum), *choices = analysis.shape(selected);
  if (!result || !choices || choices->size() != shape->size() || !(choices->back().value() > 0))
    return not_routed("{} is not proved to have a row for each token of {}", selected, sum);
  layer.k = *choices->back().value();
  layer.count = std::ssize(branches);

  LayerReader reader(analysis, *result, layer);
  for (const Branch& branch : branches) {
    const auto down =
        read_down(analysis, broadcast_element(analysis, branch.output, result->index, *shape));
    if (!down) return untraced("{} is not a product with weights", branch.output);
    GRAFT_TRY(reader.add_expert(*down));
    GRAFT_TRY(prove_picked_alike(analysis, layer.experts.back(), {*result}));
  }
  Shape index = result->index, sizes = *shape;
  index.back() = index_below("choice", layer.k);
  sizes.back() = layer.k;
  const auto choice = broadcast_element(analysis, selected, index, sizes);
  const auto share = broadcast_element(analysis, shares, index, sizes);
  if (!choice || !share || equal(*analysis.shape(shares), *choices) != Truth::yes)
    return not_routed("{} is not proved to have the shape of {}", shares, selected);
  return reader.finish(*choice, *share, index.back());
}

}  // namespace

std::optional<Outcome> read_gathered_layer(Analysis& analysis, const Node& sum,
                                           ExpertLayer& layer) {
  const std::optional<Element> result = any_element(analysis, sum.output());
  const auto terms = result ? read_contraction(analysis, *result, "choice") : std::nullopt;
  if (!terms) return std::nullopt;
  for (const auto& [output, share] :
       {std::pair(terms->left, terms->right), std::pair(terms->right, terms->left)}) {
    const std::optional<Linear> down = read_down(analysis, output);
    if (!down || !down->weight.choice) continue;
    layer.k = terms->length;
    layer.count = down->weight.experts;
    LayerReader reader(analysis, *result, layer);
    GRAFT_TRY(reader.add_expert(*down));
    GRAFT_TRY(prove_picked_alike(analysis, layer.experts.front(), down->weight));
    return reader.finish(*down->weight.choice, share, terms->variable);
  }
  return std::nullopt;
}

std::optional<Outcome> read_masked_layer(Analysis& analysis, const Selection& selection,
                                         ExpertLayer& layer) {
  std::vector<Branch> branches;
  Outcome outcome = Outcome::ok();
  for (const Node* test : selection.tests)
    if (Outcome traced = trace_branch(analysis, selection.selected, *test, branches.emplace_back());
        outcome)
      outcome = std::move(traced);
  if (std::ranges::none_of(branches, [&](const Branch& branch) {
        return read_down(analysis, any_element(analysis, branch.output)).has_value();
      }))
    return std::nullopt;
  return outcome ? read_branches(analysis, selection.selected, branches, layer) : outcome;
}

}  // namespace graft::surgeons
