#include "recognition/padding_gate.h"

#include "ir/symbolic.h"
#include "ops/operators.h"
#include "recognition/pointwise.h"

namespace graft {
namespace {

constexpr int kMostStepsToPadding = 12;

// This only spares the work for operands that have nothing to do with padding.
bool is_made_of(const Value* value, const Value* padding) {
  for (int step = 0; step < kMostStepsToPadding && value && value->producer(); ++step) {
    const Node& node = *value->producer();
    if (!has_trait(node.op(), Trait::moves_data) && !has_trait(node.op(), Trait::elementwise))
      return false;
    value = node.input(0);
  }
  return value == padding;
}

// Knows of one element of the padding that it is 0, and nothing of the others.
class AtPaddedToken final : public Pointwise {
 public:
  AtPaddedToken(Analysis& analysis, Element flag) : Pointwise(analysis), flag_(std::move(flag)) {}

 private:
  std::optional<Dim> input_element(const Element& element) override {
    const bool is_flag = element.value == flag_.value && element.index == flag_.index;
    return is_flag ? std::optional(Dim(0)) : std::nullopt;
  }

  Element flag_;
};

bool is_shut(Analysis& analysis, const Use& use, size_t gate_slot, const PaddingGates::Axes& axes,
             const Value* padding, const Dim& keys) {
  const Node& node = *use.node;
  const Shape* own = analysis.shape(node.input(use.slot));
  const Shape* shape = analysis.shape(node.output());
  if (!own || !shape || shape->size() < own->size()) return false;
  const size_t added = shape->size() - own->size();
  for (const std::optional<size_t>& axis : {axes.row, axes.token})
    if (axis && (*shape)[added + *axis] != (*own)[*axis]) return false;

  const Element result{node.output(), free_index(*shape)};
  const Dim row = axes.row ? result.index[added + *axes.row] : Dim(0);
  const Dim column =
      axes.token ? keys - (*own)[*axes.token] + result.index[added + *axes.token] : keys - 1;
  const std::optional<Element> gate = operand_element(analysis, result, gate_slot);
  const std::optional<Scalar> number =
      gate ? AtPaddedToken(analysis, {padding, {row, column}}).evaluate(*gate) : std::nullopt;
  if (node.is("Where") && use.slot == 2) return number == Scalar(Dim(1));
  return number == Scalar(Dim(0)) || number == Scalar(0.0);
}

}  // namespace

PaddingGates::Verdict PaddingGates::judge(Analysis& analysis, const Use& use, const Axes& axes,
                                          const Value* padding, const MaskedScores& scores) {
  const Node& node = *use.node;
  if (!node.is("Mul") && !(node.is("Where") && use.slot != 0)) return Verdict::open;
  const size_t gate_slot = node.is("Mul") ? 1 - use.slot : 0;
  if (!is_made_of(node.input(gate_slot), padding)) return Verdict::open;
  if (is_shut(analysis, use, gate_slot, axes, padding, scores.keys)) return Verdict::shut;
  if (!supposed_) {
    supposed_ = std::make_unique<Analysis>(analysis.model());
    supposed_->suppose(padding, {analysis.shape(padding)->front(), scores.keys});
  }
  return is_shut(*supposed_, use, gate_slot, axes, padding, scores.keys)
             ? Verdict::shut_if_one_column_for_each_key
             : Verdict::open;
}

}  // namespace graft
