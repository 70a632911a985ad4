#include "recognition/mask_range.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <unordered_map>

#include "ops/operators.h"
#include "tensor/numbers.h"

namespace graft {
namespace {

constexpr int kDeepestRange = 64;
constexpr int64_t kLargestScanned = 1 << 22;
constexpr MaskRange kAnyRange = {-DBL_MAX, true, true};

class RangeFinder {
 public:
  MaskRange of(Analysis& analysis, const Value* value, int depth) {
    if (const auto known = known_.find(value); known != known_.end()) return known->second;
    const DType dtype = analysis.dtype(value);
    if (dtype == DType::boolean) return {};
    if (depth > kDeepestRange || !is_float(dtype)) return kAnyRange;
    MaskRange range = compute(analysis, value, depth);
    if (range.lowest < -largest_finite(dtype)) {
      range.may_be_infinite |= std::isinf(round_to(dtype, range.lowest));
      range.lowest = -largest_finite(dtype);
    }
    return known_[value] = range;
  }

 private:
  static MaskRange of_elements(const Tensor& tensor) {
    if (!is_numeric(tensor.dtype()) || tensor.size() > kLargestScanned) return kAnyRange;
    MaskRange range;
    for (const double number : tensor.reals()) {
      range.may_be_infinite |= number == -HUGE_VAL;
      if (std::isfinite(number)) range.lowest = std::min(range.lowest, number);
    }
    return range;
  }

  MaskRange compute(Analysis& analysis, const Value* value, int depth) {
    if (const Tensor* constant = analysis.constant(value)) return of_elements(*constant);
    const Node* node = value->producer();
    if (!node)
      return value->is_input() ? MaskRange{-largest_finite(analysis.dtype(value)), false, true}
                               : kAnyRange;
    const auto operand = [&](size_t slot) { return of(analysis, node->input(slot), depth + 1); };
    if (node->is("ConstantOfShape")) {
      const auto* fill = node->find<Tensor>("value");
      return fill ? of_elements(*fill) : MaskRange();
    }
    if (node->is("Add") || node->is("Where") || node->is("Concat") || node->is("Max")) {
      MaskRange range{.may_be_infinite = node->is("Max")};
      for (size_t slot = node->is("Where") ? 1 : 0; slot < node->input_count(); ++slot) {
        const MaskRange part = operand(slot);
        range.lowest =
            node->is("Add") ? range.lowest + part.lowest : std::min(range.lowest, part.lowest);
        range.may_be_infinite = node->is("Max") ? range.may_be_infinite && part.may_be_infinite
                                                : range.may_be_infinite || part.may_be_infinite;
        range.passes_input_on |= part.passes_input_on;
      }
      return range;
    }
    const bool passes_on = has_trait(node->op(), Trait::moves_data) || node->is("Trilu") ||
                           node->is("Cast") || node->is("CastLike");
    return passes_on ? operand(0) : kAnyRange;
  }

  std::unordered_map<const Value*, MaskRange> known_;
};

}  // namespace

bool MaskRange::has_room_below(DType dtype) const { return lowest > -largest_finite(dtype) * 0.75; }

MaskRange range_of_mask(Analysis& analysis, const Value* mask) {
  return RangeFinder().of(analysis, mask, 0);
}

}  // namespace graft
