#include <algorithm>

#include "analysis/analysis.h"
#include "ir/symbolic.h"
#include "tensor/storage.h"
#include "verify/region.h"

namespace graft {
namespace {

constexpr uint64_t kLargestComparedWhole = 1 << 20;
// Unequal on the last two axes, so that a missing transposition shows even in a square.
constexpr int64_t kCornerSize = 48, kLastCornerSize = 64;
constexpr int kLongestSampledChain = 12;

using Samples = std::unordered_map<const Value*, Tensor>;

bool cut_weight(const Value* value, const Ints& corner, Samples& samples) {
  const Tensor* weight = value->initializer();
  if (!weight || !is_readable(*weight) || bit_width(weight->dtype()) % 8 != 0 ||
      weight->shape().size() != corner.size())
    return false;
  Tensor part = *weight;
  for (size_t axis = corner.size(); axis-- > 0;) {
    if (corner[axis] > part.shape()[axis]) return false;
    part = part.sliced(axis, part.shape()[axis] - corner[axis], corner[axis]);
  }
  return samples.try_emplace(value, part).first->second.shape() == corner;
}

// What an operand has of the corner of a result that it is broadcast to.
std::optional<Ints> corner_of_operand(const Type& type, const Ints& corner) {
  std::optional<Ints> sizes = type.shape ? to_ints(*type.shape) : std::nullopt;
  if (!sizes || sizes->size() > corner.size()) return std::nullopt;
  for (size_t axis = 0; axis < sizes->size(); ++axis)
    (*sizes)[axis] = std::min((*sizes)[axis], corner[corner.size() - sizes->size() + axis]);
  return sizes;
}

// Cuts the weights that `value` is made of to what gives that corner of it.
bool cut_to_corner(const Value* value, const Ints& corner, Analysis& analysis, Samples& samples,
                   int nodes_left = kLongestSampledChain) {
  const Node* node = value->producer();
  if (!node) return cut_weight(value, corner, samples);
  if (nodes_left == 0) return false;
  if (node->is("Transpose")) {
    const auto permutation = analysis.of(*node).permutation();
    if (!permutation || permutation->size() != corner.size()) return false;
    Ints before = corner;
    for (size_t axis = 0; axis < corner.size(); ++axis)
      before[static_cast<size_t>((*permutation)[axis])] = corner[axis];
    return cut_to_corner(node->input(0), before, analysis, samples, nodes_left - 1);
  }
  constexpr OpId kElementwise[] = {"Identity", "Cast", "Add", "Sub", "Mul", "Div"};
  return std::ranges::count(kElementwise, node->op()) > 0 &&
         std::ranges::all_of(node->inputs(), [&](const Value* input) {
           const auto part = input ? corner_of_operand(analysis.type(input), corner) : std::nullopt;
           return part && cut_to_corner(input, *part, analysis, samples, nodes_left - 1);
         });
}

bool has_large_weight(const Samples& samples) {
  return std::ranges::any_of(samples, [](const auto& entry) {
    return entry.first->initializer()->byte_size() > kLargestComparedWhole;
  });
}

}  // namespace

void sample_weights(Region& region, Analysis& analysis) {
  if (!region.inputs.empty() || region.before.outputs.size() != 1 || !region.types[0].shape) return;
  const std::optional<Ints> sizes = to_ints(*region.types[0].shape);
  if (!sizes || analysis.type(region.after.outputs[0]).shape != region.types[0].shape) return;
  Ints corner = *sizes;
  for (int64_t& size : corner)
    size = std::min(size, &size == &corner.back() ? kLastCornerSize : kCornerSize);
  Samples before, after;
  if (!cut_to_corner(region.before.outputs[0], corner, analysis, before) ||
      !cut_to_corner(region.after.outputs[0], corner, analysis, after) || !has_large_weight(before))
    return;
  region.before.samples = std::move(before);
  region.after.samples = std::move(after);
  for (Type& type : region.types) type.shape = to_shape(corner);
}

}  // namespace graft
