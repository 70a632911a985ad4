#include "recognition/rotation.h"

#include <algorithm>
#include <array>
#include <map>

#include "graft/text.h"
#include "ir/symbolic.h"
#include "ir/walk.h"
#include "ops/operators.h"
#include "tensor/storage.h"

namespace graft {
namespace {

constexpr int kDeepestAngle = 12;
// 131072 positions of 128 columns, in float32.
constexpr uint64_t kLargestAngleTable = 64 << 20;

struct Factor {
  std::vector<Element> steps;  // Through moves and one negation.
  bool negated = false;

  const Element& origin() const { return steps.back(); }
};

struct Product {
  bool negative;
  std::array<Factor, 2> factors;
};

Factor factor_of(Analysis& analysis, const Element& element) {
  Factor factor{trail(analysis, element)};
  if (const Node* negation = produced_by(factor.origin().value, "Neg"))
    return {trail(analysis, {negation->input(0), factor.origin().index}), true};
  return factor;
}

// Reads an element as the sum or difference of two products.
std::optional<std::array<Product, 2>> two_products(Analysis& analysis, const Element& element) {
  const Element sum = trail(analysis, element).back();
  if (!produced_by(sum.value, "Add") && !produced_by(sum.value, "Sub")) return std::nullopt;
  std::array<Product, 2> products{};
  for (size_t side = 0; side < 2; ++side) {
    const std::optional<Element> term = operand_element(analysis, sum, side);
    const Element product = term ? trail(analysis, *term).back() : sum;
    if (!produced_by(product.value, "Mul")) return std::nullopt;
    products[side].negative = side == 1 && sum.value->producer()->is("Sub");
    for (size_t slot = 0; slot < 2; ++slot) {
      const std::optional<Element> operand = operand_element(analysis, product, slot);
      if (!operand) return std::nullopt;
      products[side].factors[slot] = factor_of(analysis, *operand);
      products[side].negative ^= products[side].factors[slot].negated;
    }
  }
  return products;
}

struct ColumnChecks {
  std::map<std::tuple<const Value*, int64_t>, bool> verdicts;
};

// Whether a constant table repeats each column that the first of a pair reads, `shift` further on.
bool columns_repeat(Analysis& analysis, const Value* value, int64_t shift) {
  const auto [entry, is_new] =
      analysis.cached<ColumnChecks>().verdicts.try_emplace({value, shift}, false);
  const Tensor& table = *analysis.constant(value);
  if (!is_new || table.byte_size() > kLargestAngleTable || bit_width(table.dtype()) % 8 != 0 ||
      table.size() == 0 || table.shape().back() % (2 * shift) != 0)
    return entry->second;
  const Tensor pairs = table.reshaped({table.size() / (2 * shift), 2, shift});
  return entry->second =
             content_digest(pairs.sliced(1, 0, 1)) == content_digest(pairs.sliced(1, 1, 1));
}

bool same_angle(Analysis& analysis, Element a, Element b, const Dim& pair, int depth = 0);

// For neighbours in a Concat of the angles of several axes, such as a picture's rows and columns.
bool same_in_each_piece(Analysis& analysis, const Node& join, Shape index, int depth) {
  if (analysis.of(join).axis(0) != index.size() - 1) return false;
  return std::ranges::all_of(join.inputs(), [&](const Value* piece) {
    const Shape* shape = analysis.shape(piece);
    const int64_t width = shape && !shape->empty() ? shape->back().value().value_or(1) : 1;
    if (width % 2 != 0) return false;
    const Dim pair = index_below("pair", width / 2);
    index.back() = pair * 2;
    const Element first{piece, index};
    index.back() = pair * 2 + 1;
    return width == 0 || same_angle(analysis, first, {piece, index}, pair, depth + 1);
  });
}

// Whether two elements of a cosine or sine tensor are always equal. They differ in the last index
// only.
bool same_angle(Analysis& analysis, Element a, Element b, const Dim& pair, int depth) {
  a = trail(analysis, a).back();
  b = trail(analysis, b).back();
  if (a == b) return true;
  if (a.value != b.value || depth == kDeepestAngle ||
      !std::equal(a.index.begin(), a.index.end() - 1, b.index.begin()))
    return false;
  const Node* node = a.value->producer();
  if (analysis.constant(a.value) && (!node || node->is("Constant"))) {
    const int64_t shift = (b.index.back() - a.index.back()).value().value_or(0);
    const bool leads_pair = shift == 1 ? a.index.back() == pair * 2
                                       : a.index.back() == pair && proved_within(pair, shift);
    return shift > 0 && leads_pair && columns_repeat(analysis, a.value, shift);
  }
  if (!node) return false;
  if (node->is("Concat"))
    return a.index.back() == pair * 2 && b.index.back() == pair * 2 + 1 &&
           same_in_each_piece(analysis, *node, a.index, depth);
  if (const Shape* table = analysis.shape(node->input(0));
      node->is("Gather") && table && table->size() == 2 && analysis.of(*node).axis(0) == 0) {
    const Dim row = index_below("row", table->front());
    return same_angle(analysis, {node->input(0), {row, a.index.back()}},
                      {node->input(0), {row, b.index.back()}}, pair, depth + 1);
  }
  if (!has_trait(node->op(), Trait::elementwise)) return false;
  for (size_t slot = 0; slot < node->input_count(); ++slot) {
    const auto first = operand_element(analysis, a, slot);
    const auto second = operand_element(analysis, b, slot);
    if (!first || !second || !same_angle(analysis, *first, *second, pair, depth + 1)) return false;
  }
  return true;
}

class RotationReader {
 public:
  RotationReader(Analysis& analysis, const Value* value, bool interleaved)
      : analysis_(analysis),
        shape_(*analysis.shape(value)),
        first_{value, free_index(shape_)},
        second_(first_),
        interleaved_(interleaved) {
    const int64_t pairs = *shape_.back().value() / 2;
    pair_ = index_below("pair", pairs);
    first_.index.back() = interleaved ? pair_ * 2 : pair_;
    second_.index.back() = first_.index.back() + (interleaved ? 1 : pairs);
  }

  std::optional<Rotation> read() const {
    auto first = two_products(analysis_, first_);
    auto second = two_products(analysis_, second_);
    if (!first || !second) return std::nullopt;
    if ((*first)[0].negative) std::swap((*first)[0], (*first)[1]);
    if ((*first)[0].negative || !(*first)[1].negative || (*second)[0].negative ||
        (*second)[1].negative)
      return std::nullopt;

    // Which factor is the data is not known, so each is tried as the a of "a cos - b sin".
    for (size_t slot = 0; slot < 2; ++slot) {
      const Factor& a = (*first)[0].factors[slot];
      const Factor& cos = (*first)[0].factors[1 - slot];
      const auto input = std::ranges::find_if(a.steps, [&](const Element& step) {
        return step.index == first_.index && analysis_.type(step.value).shape == shape_;
      });
      if (input == a.steps.end() || a.negated) continue;
      const Element b = trail(analysis_, {input->value, second_.index}).back();
      const Factor* sin = cofactor((*first)[1], b);
      for (size_t side = 0; sin && side < 2; ++side) {
        const Factor* other_cos = cofactor((*second)[side], b);
        const Factor* other_sin = cofactor((*second)[1 - side], a.origin());
        if (other_cos && other_sin &&
            same_angle(analysis_, cos.origin(), other_cos->origin(), pair_) &&
            same_angle(analysis_, sin->origin(), other_sin->origin(), pair_))
          return describe(input->value, cos, *sin);
      }
    }
    return std::nullopt;
  }

 private:
  static const Factor* cofactor(const Product& product, const Element& data) {
    for (size_t slot = 0; slot < 2; ++slot)
      if (product.factors[slot].origin() == data && !product.factors[1 - slot].negated)
        return &product.factors[1 - slot];
    return nullptr;
  }

  std::optional<Rotation> describe(const Value* input, const Factor& cos, const Factor& sin) const {
    for (const size_t token_axis : {2, 1}) {
      const std::optional<int64_t> heads = shape_[3 - token_axis].value();
      const auto cosines = angles(cos, token_axis);
      const auto sines = angles(sin, token_axis);
      if (!heads || !cosines || !sines) continue;
      const HeadSizes sizes{shape_[0], *heads, shape_[token_axis], *shape_[3].value()};
      return Rotation{{input, token_axis == 2 ? HeadLayout::by_head : HeadLayout::by_token, sizes},
                      first_.value,
                      sizes.size,
                      interleaved_,
                      *cosines,
                      *sines};
    }
    return std::nullopt;
  }

  // The earliest tensor that holds one angle for each row, token and pair, and the same for all
  // heads.
  std::optional<Angles> angles(const Factor& factor, size_t token_axis) const {
    std::optional<Angles> earliest;
    for (const Element& step : factor.steps) {
      const Shape& shape = *analysis_.shape(step.value);
      Angles found{step.value};
      if (shape.empty() || (step.index.back() != pair_ && step.index.back() != pair_ * 2)) continue;
      found.column_step = step.index.back() == pair_ ? 1 : 2;
      const auto spans = [&](size_t axis, size_t of) {
        return step.index[axis] == first_.index[of] &&
               (shape[axis] == shape_[of] ||
                (!shape_[of].value() && broadcast(shape_[of], shape[axis]) == shape_[of]));
      };
      bool fits = true;
      for (size_t axis = 0; fits && axis + 1 < shape.size(); ++axis) {
        if (shape[axis] == 1) continue;
        std::optional<size_t>& role = spans(axis, 0) ? found.batch_axis : found.token_axis;
        fits = !found.token_axis && !role && (spans(axis, 0) || spans(axis, token_axis));
        role = axis;
      }
      if (fits) earliest = found;
    }
    return earliest;
  }

  Analysis& analysis_;
  const Shape& shape_;
  Element first_;
  Element second_;
  Dim pair_;
  bool interleaved_;
};

}  // namespace

Outcome read_rotation(Analysis& analysis, const Value* value, Rotation& rotation) {
  const Shape* shape = analysis.shape(value);
  if (!shape || (shape->size() == 4 && !shape->back().value()))
    return Outcome::declined("unproven",
                             text("the head size of {} ({}) must be known, but {}", value,
                                  analysis.type(value), analysis.explain_unknown(value)));
  for (const bool interleaved : {false, true}) {
    if (shape->size() != 4 || *shape->back().value() % 2 != 0 || shape->back() == 0) break;
    if (auto found = RotationReader(analysis, value, interleaved).read()) {
      rotation = *std::move(found);
      return Outcome::ok();
    }
  }
  return Outcome::declined("not-a-rotation", text("{} ({}) is not proved to turn each pair of a "
                                                  "head's elements by one angle for each token",
                                                  value, analysis.type(value)));
}

bool widen_to_whole_heads(Analysis& analysis, Rotation& rotation) {
  const Node* cut = rotation.input.value->producer();
  const std::vector<Use>& uses = rotation.output->uses();
  if (!cut || !(cut->is("Slice") || cut->is("Split")) || uses.size() != 1) return false;
  const Node& join = *uses[0].node;
  const Value* whole = cut->input(0);
  const Shape* shape = analysis.shape(whole);
  if (!join.is("Concat") || &join.graph() != &rotation.output->graph() || join.input_count() != 2 ||
      uses[0].slot != 0 || !shape || analysis.type(join.output()).shape != *shape ||
      analysis.of(join).axis(0) != 3 || !(shape->back().value() > rotation.width))
    return false;

  Shape index = free_index(*shape);
  index.back() = index_below("turned", rotation.width);
  if (!same_origin(analysis, {rotation.input.value, index}, {whole, index})) return false;
  index.back() = index_below("kept", shape->back() - rotation.width) + rotation.width;
  if (!same_origin(analysis, {join.output(), index}, {whole, index})) return false;
  rotation.input.value = whole;
  rotation.input.sizes.size = *shape->back().value();
  rotation.output = join.output();
  return true;
}

}  // namespace graft
