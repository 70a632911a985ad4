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

// The weight that `value` is a transposed or converted copy of, cut to what gives that corner.
std::optional<Tensor> corner_of(const Value* value, Ints corner, Analysis& analysis) {
  for (const Node* node; (node = value->producer()); value = node->input(0)) {
    if (node->is("Identity") || node->is("Cast")) continue;
    const auto permutation =
        node->is("Transpose") ? analysis.of(*node).permutation() : std::nullopt;
    if (!permutation || permutation->size() != corner.size()) return std::nullopt;
    const Ints permuted = corner;
    for (size_t axis = 0; axis < corner.size(); ++axis)
      corner[static_cast<size_t>((*permutation)[axis])] = permuted[axis];
  }
  const Tensor* weight = value->initializer();
  if (!weight || !is_readable(*weight) || bit_width(weight->dtype()) % 8 != 0 ||
      weight->shape().size() != corner.size() || weight->byte_size() <= kLargestComparedWhole)
    return std::nullopt;
  Tensor part = *weight;
  for (size_t axis = corner.size(); axis-- > 0;) {
    if (corner[axis] > part.shape()[axis]) return std::nullopt;
    part = part.sliced(axis, part.shape()[axis] - corner[axis], corner[axis]);
  }
  return part;
}

}  // namespace

void sample_weights(Region& region, Analysis& analysis) {
  if (!region.inputs.empty() || region.types.size() != 1 || !region.types[0].shape) return;
  const std::optional<Ints> sizes = to_ints(*region.types[0].shape);
  if (!sizes || analysis.type(region.after.outputs[0]).shape != region.types[0].shape) return;
  Ints corner = *sizes;
  for (int64_t& size : corner)
    size = std::min(size, &size == &corner.back() ? kLastCornerSize : kCornerSize);
  const auto before = corner_of(region.before.outputs[0], corner, analysis);
  const auto after = corner_of(region.after.outputs[0], corner, analysis);
  if (!before || !after) return;
  region.before.sample = before;
  region.after.sample = after;
  region.types[0].shape = to_shape(corner);
}

}  // namespace graft
