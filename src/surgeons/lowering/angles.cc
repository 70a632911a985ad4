// In float16, position 1,000 times a frequency is off by up to a quarter of a radian. Integers stay
// exact, so a position is cut into digits, and each digit's angle is looked up less whole turns.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_map>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "ops/operators.h"
#include "surgeons/lowering/lowering.h"
#include "surgeons/lowering/sizes.h"

namespace graft::surgeons {
namespace {

using namespace build;

// Four such digits hold any position of 32 bits.
constexpr int64_t kDigitBase = 256;
constexpr int kDigitCount = 4;
constexpr int64_t kMostFrequencies = 1 << 16;
constexpr int kMostMoves = 24;

bool only_moves_floats(const Node& node) {
  return node.output_count() == 1 && node.string_or("reduction", "none") == "none" &&
         (has_trait(node.op(), Trait::moves_data) || node.is("Where") || node.is("ScatterND"));
}

// The cast from integers that `value` holds copies of, or null.
const Node* cast_of_positions(Analysis& analysis, const Value* value) {
  const Node* node = value ? value->producer() : nullptr;
  while (node && (only_reshapes(*node) || node->is("Expand") || node->is("Transpose")))
    node = node->input(0) ? node->input(0)->producer() : nullptr;
  if (!node || !node->is("Cast")) return nullptr;
  const DType from = analysis.dtype(node->input(0));
  return from == DType::int64 || from == DType::int32 ? node : nullptr;
}

// Of a product with positions: their slot.
std::optional<size_t> slot_of_positions(Analysis& analysis, const Node& node) {
  if (!node.is("Mul") && !node.is("MatMul")) return std::nullopt;
  for (const size_t slot : {0U, 1U})
    if (cast_of_positions(analysis, node.input(slot))) return slot;
  return std::nullopt;
}

bool takes_angles_of_positions(Rewriter& rewriter, const Node& function) {
  Analysis& analysis = rewriter.analysis();
  if (analysis.dtype(function.input(0)) != DType::float32 || analysis.constant(function.input(0)))
    return false;
  const Node* node = function.input(0)->producer();
  for (int moves = 0; node && only_moves_floats(*node) && moves < kMostMoves; ++moves) {
    const Value* source = node->input(node->is("Where") ? 1 : 0);
    node = source ? source->producer() : nullptr;
  }
  return node && slot_of_positions(analysis, *node);
}

// Rows for the digits from 0 upwards, then for the negative ones, which count from the end.
Tensor table_of_angles(const std::vector<double>& frequencies, double place) {
  std::vector<double> angles;
  for (int64_t row = 0; row < 2 * kDigitBase - 1; ++row) {
    const auto digit = static_cast<double>(row < kDigitBase ? row : row - (2 * kDigitBase - 1));
    for (const double frequency : frequencies)
      angles.push_back(std::remainder(digit * place * frequency, 2 * std::numbers::pi));
  }
  return Tensor::from_reals(DType::float32, {2 * kDigitBase - 1, std::ssize(frequencies)}, angles);
}

// The numbers along `axis`, if `tensor` repeats just those along all its other axes.
std::optional<std::vector<double>> line_along(const Tensor& tensor, size_t axis) {
  const std::vector<double> all = tensor.reals();
  const auto count = static_cast<size_t>(tensor.shape()[axis]);
  size_t stride = 1;
  for (size_t later = axis + 1; later < tensor.shape().size(); ++later)
    stride *= static_cast<size_t>(tensor.shape()[later]);
  std::vector<double> line;
  for (size_t i = 0; i < count; ++i) line.push_back(all[i * stride]);
  for (size_t i = 0; i < all.size(); ++i)
    if (all[i] != line[i / stride % count] || !std::isfinite(all[i])) return std::nullopt;
  return line;
}

// Stages values that differ from the given angles by whole turns.
class TurnRemover {
 public:
  TurnRemover(Match& m, Edit& edit) : m_(m), edit_(edit) {}

  Outcome reduce(const Value* angles, int moves, const Value*& reduced) {
    const Value*& known = reduced_[angles];
    if (!known) GRAFT_TRY(stage(angles, moves, known));
    reduced = known;
    return Outcome::ok();
  }

 private:
  Outcome stage(const Value* angles, int moves, const Value*& reduced) {
    const Node* node = angles->producer();
    if (const auto slot = node ? slot_of_positions(m_.analysis(), *node) : std::nullopt)
      return look_up(*node, *slot, reduced);
    reduced = angles;
    if (!node || !only_moves_floats(*node) || moves == kMostMoves) return Outcome::ok();
    Inputs inputs = node->inputs();
    for (const Value*& input : inputs)
      if (m_.dtype(input) == DType::float32) GRAFT_TRY(reduce(input, moves + 1, input));
    reduced = edit_.op(node->op(), inputs, node->attributes);
    return Outcome::ok();
  }

  const Value* as_integers(const Value* positions) {
    const Node& node = *positions->producer();
    if (node.is("Cast")) return cast(edit_, node.input(0), DType::int32);
    Inputs inputs = node.inputs();
    inputs[0] = as_integers(inputs[0]);
    return edit_.op(node.op(), inputs, node.attributes);
  }

  // With one more axis, for the frequencies.
  const Value* sum_of_digits(const Value* positions, const std::vector<double>& frequencies) {
    const Value* base = edit_.scalar(DType::int32, kDigitBase);
    const Value* sum = nullptr;
    for (int place = 0; place < kDigitCount; ++place) {
      const Value* digit = positions;
      if (place + 1 < kDigitCount) {
        positions = edit_.op("Div", {positions, base});
        digit = edit_.op("Sub", {digit, edit_.op("Mul", {positions, base})});
      }
      const Tensor table = table_of_angles(frequencies, std::pow(kDigitBase, place));
      const Value* part = edit_.op("Gather", {edit_.constant(table, "angles"), digit});
      sum = sum ? edit_.op("Add", {sum, part}) : part;
    }
    return sum;
  }

  Outcome look_up(const Node& product, size_t slot, const Value*& reduced) {
    const Value* positions = product.input(slot);
    const Value* factor = product.input(1 - slot);
    GRAFT_TRY(m_.prove_constant(factor));
    GRAFT_TRY(m_.prove_shape(positions, "[...]"));
    // A matrix product over one column is a broadcast one.
    if (product.is("MatMul")) {
      GRAFT_TRY(m_.prove_shape(product.input(0), "[..., _, 1]"));
      GRAFT_TRY(m_.prove_shape(product.input(1), "[..., 1, _]"));
    }
    const Tensor& given = *m_.constant(factor);
    const size_t rank = std::max(m_.shape(positions)->size(), given.shape().size());
    Ints sizes = given.shape(), added;
    sizes.insert(sizes.begin(), rank - sizes.size(), 1);
    while (added.size() + m_.shape(positions)->size() < rank) added.push_back(std::ssize(added));
    positions = unsqueeze(edit_, as_integers(positions), added);

    const bool is_small = given.size() > 0 && given.size() <= kMostFrequencies;
    for (size_t axis = rank; is_small && axis-- > 0;) {
      if ((*m_.shape(positions))[axis] != 1) continue;
      const auto frequencies = line_along(given.reshaped(sizes), axis);
      if (!frequencies) continue;
      Ints order;
      while (order.size() + 1 < rank) order.push_back(std::ssize(order));
      order.insert(order.begin() + static_cast<int64_t>(axis), std::ssize(order));
      positions = squeeze(edit_, positions, {static_cast<int64_t>(axis)});
      reduced = transpose(edit_, sum_of_digits(positions, *frequencies), order);
      if (m_.type(reduced) != m_.type(product.output()))
        reduced = edit_.op("Expand", {reduced, edit_.ints(sizes)});
      return Outcome::ok();
    }
    return m_.decline("shape-mismatch", "{} is not one list of frequencies for all positions",
                      m_.describe(factor));
  }

  Match& m_;
  Edit& edit_;
  std::unordered_map<const Value*, const Value*> reduced_;
};

Outcome look_up_operand(Match& m, Edit& edit) {
  const Node& node = m.root();
  if (m.opset() < 11) return m.decline("opset", "negative positions need opset 11");
  const Value* angles = nullptr;
  GRAFT_TRY(TurnRemover(m, edit).reduce(node.input(0), 0, angles));
  // Both functions at once, so that they share the tables.
  for (const Use& use : std::vector(node.input(0)->uses()))
    if ((use.node->is("Cos") || use.node->is("Sin")) && &use.node->graph() == &node.graph())
      GRAFT_TRY(edit.replace(use.node->output(), edit.op(use.node->op(), {angles})));
  return Outcome::ok();
}

}  // namespace

Surgeon look_up_angles() {
  return {.name = "LookUpAngles",
          .summary =
              "Takes the angles of a rotation from small tables, so that they stay right where "
              "floats are computed in 16 bits.",
          .declines = {"not-constant", "shape-mismatch"},
          .run = lowering::lowering_each({{"Cos", look_up_operand, takes_angles_of_positions},
                                          {"Sin", look_up_operand, takes_angles_of_positions}})};
}

}  // namespace graft::surgeons
