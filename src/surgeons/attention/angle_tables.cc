// Repeats the arithmetic that gives one token its cosines or sines, with a column of all places
// where it reads the token's own. So any way of scaling the frequencies carries over as it is.
#include "surgeons/attention/angle_tables.h"

#include <algorithm>

#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "recognition/pointwise.h"
#include "rewrite/build.h"

namespace graft::surgeons {
namespace {

constexpr int kMostAngleSteps = 128;

// Every value that it stages broadcasts to [keys, pairs].
class Tabulator {
 public:
  Tabulator(Edit& edit, int64_t pairs, const Value* keys, CachePlaces& places)
      : edit_(edit),
        analysis_(edit.analysis()),
        pairs_(pairs),
        pair_(free_index({1, 1, pairs}).back()),
        keys_(keys),
        places_(places) {}

  const Value* table(const Element& angle) {
    const Element origin = trail(analysis_, angle).back();
    // A table that is stored serves as it is.
    if (const auto row = row_looked_up(origin); row && places_.holds_place(*row))
      return columns(origin.value->producer()->input(0), origin.index.back());
    const Value* result = stage(origin);
    const Shape* shape = analysis_.shape(result);
    return shape && shape->size() == 2 && shape->back() == pairs_ ? result : nullptr;
  }

 private:
  const Value* stage(const Element& copy) {
    if (++steps_ > kMostAngleSteps) return nullptr;
    const Element element = trail(analysis_, copy).back();
    if (is_integer(analysis_.dtype(element.value)) && places_.holds_place(element))
      return all_places(analysis_.dtype(element.value));
    if (!std::ranges::any_of(element.index, [&](const Dim& at) { return follows_token(at); }))
      return for_any_token(element);

    const Node* node = element.value->producer();
    if (!node || has_attribute_references(*node)) return nullptr;
    if (node->is("MatMul")) return outer_product(element);
    if (const auto row = row_looked_up(element)) return looked_up(element, *row);
    if (!has_trait(node->op(), Trait::elementwise) || has_trait(node->op(), Trait::random) ||
        element.value != node->output())
      return nullptr;
    Inputs operands;
    for (size_t slot = 0; slot < node->input_count(); ++slot) {
      const auto operand = operand_element(analysis_, element, slot);
      if (!operands.emplace_back(operand ? stage(*operand) : nullptr)) return nullptr;
    }
    return edit_.op(node->op(), operands, node->attributes);
  }

  bool follows_token(const Dim& index) const {
    return mentions(index, [&](const Symbol& symbol) {
      return symbol.kind == Symbol::Kind::index && Polynomial::make(symbol) != pair_;
    });
  }

  const Value* all_places(DType dtype) {
    const Value* places =
        edit_.op("Range", {edit_.scalar(DType::int64, 0), build::cast(edit_, keys_, DType::int64),
                           edit_.scalar(DType::int64, 1)});
    return build::cast(edit_, build::unsqueeze(edit_, places, {1}), dtype);
  }

  const Value* for_any_token(const Element& element) {
    const std::optional<Dim> offset = flat_offset(analysis_, element);
    if (!offset) return nullptr;
    const bool is_flat = element.index.size() <= 1;
    const Value* flat = is_flat ? element.value : build::reshape(edit_, element.value, {-1});
    return element.index.empty() ? flat : columns(flat, *offset);
  }

  // The elements of the last axis at which `column` falls, as the pair runs.
  const Value* columns(const Value* value, const Dim& column) {
    const Shape* shape = analysis_.shape(value);
    for (const int64_t step : {0, 1, 2}) {
      const std::optional<int64_t> first = (column - pair_ * step).value();
      if (!shape || !(first >= 0)) continue;
      const int64_t count = step * (pairs_ - 1) + 1;
      if (step < 2 && *first == 0 && shape->back() == count) return value;
      return edit_.op("Slice", {value, edit_.ints({*first}), edit_.ints({*first + count}),
                                edit_.ints({-1}), edit_.ints({std::max<int64_t>(step, 1)})});
    }
    return nullptr;
  }

  // The index that picks the row, if `element` is looked up in a matrix.
  std::optional<Element> row_looked_up(const Element& element) const {
    const Node* gather = produced_by(element.value, "Gather");
    const Shape* matrix = gather ? analysis_.shape(gather->input(0)) : nullptr;
    if (!matrix || matrix->size() != 2 || analysis_.of(*gather).axis(0) != 0 ||
        element.index.empty())
      return std::nullopt;
    return Element{gather->input(1), {element.index.begin(), element.index.end() - 1}};
  }

  const Value* looked_up(const Element& element, const Element& row) {
    const Value* rows = stage(row);
    const Shape* shape = analysis_.shape(rows);
    if (!shape || shape->size() != 2 || shape->back() != 1) return nullptr;
    return columns(
        edit_.op("Gather", {element.value->producer()->input(0), build::squeeze(edit_, rows, {1})}),
        element.index.back());
  }

  // Frequencies times positions, as a product of matrices whose inner size is 1.
  const Value* outer_product(const Element& element) {
    const Node& product = *element.value->producer();
    const size_t rank = element.index.size();
    Inputs factors;
    for (size_t slot = 0; slot < 2; ++slot) {
      const Shape* shape = analysis_.shape(product.input(slot));
      if (!shape || shape->size() < 2 || (*shape)[shape->size() - 1 - slot] != 1) return nullptr;
      const auto factor = rank >= 2 ? operand_element(analysis_, element, slot) : std::nullopt;
      if (!factors.emplace_back(factor ? stage(*factor) : nullptr)) return nullptr;
    }
    return edit_.op("Mul", factors);
  }

  Edit& edit_;
  Analysis& analysis_;
  int64_t pairs_;
  Dim pair_;
  const Value* keys_;
  CachePlaces& places_;
  int steps_ = 0;
};

}  // namespace

CachePlaces::CachePlaces(Analysis& analysis, const Attention& attention, bool may_assume)
    : analysis_(analysis),
      token_(free_index({attention.query.sizes.batch, attention.query.sizes.tokens})),
      place_(attention.past_length + token_[1]),
      may_assume_(may_assume) {}

bool CachePlaces::holds_place(const Element& element) {
  if (Pointwise(analysis_).evaluate(element) == Scalar(place_)) return true;
  const Element source = trail(analysis_, element).back();
  if (!may_assume_ || !source.value->is_input() || source.index != token_ ||
      (assumed_ && assumed_ != source.value))
    return false;
  assumed_ = source.value;
  return true;
}

const Value* tabulate(Edit& edit, const Element& angle, int64_t pairs, const Value* keys,
                      CachePlaces& places) {
  const Value* table = Tabulator(edit, pairs, keys, places).table(angle);
  const Shape* shape = edit.analysis().shape(table);
  return shape && shape->back() == pairs ? table : nullptr;
}

}  // namespace graft::surgeons
