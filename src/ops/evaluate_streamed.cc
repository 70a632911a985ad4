// Sums over a weight of any size, such as its norms. The weight is read once, a chunk at a time.
#include <cmath>

#include "ops/evaluators.h"
#include "tensor/scan.h"

namespace graft::evaluators {
namespace {

// The sums are held in memory.
constexpr double kMostSums = 1 << 20;

// Follows the elements of a tensor in order, and tells which sum each belongs to.
class SumCursor {
 public:
  SumCursor(const Ints& shape, const Ints& kept)
      : shape_(shape), strides_(strides_of(kept)), index_(shape.size()) {
    for (size_t axis = 0; axis < shape.size(); ++axis)
      if (kept[axis] == 1) strides_[axis] = 0;
  }

  size_t next() {
    const int64_t current = offset_;
    for (size_t axis = shape_.size(); axis-- > 0;) {
      offset_ += strides_[axis];
      if (++index_[axis] < shape_[axis]) break;
      offset_ -= strides_[axis] * std::exchange(index_[axis], 0);
    }
    return static_cast<size_t>(current);
  }

 private:
  Ints shape_;
  Ints strides_;
  Ints index_;
  int64_t offset_ = 0;
};

}  // namespace

Tensor streamed_sum(const Call& call) {
  const Tensor& source = call.input(0);
  call.require_flat_parameters();
  const std::vector<size_t> axes = required(call.view.reduced_axes());
  Ints kept = source.shape();
  for (const size_t axis : axes) kept[axis] = 1;
  require(is_float(source.dtype()) && source.size() > 0 && !axes.empty() &&
          extent_of(kept) <= kMostSums);

  const bool is_norm = call.node.is("ReduceL2"), is_mean = call.node.is("ReduceMean");
  const bool squares = is_norm || call.node.is("ReduceSumSquare");
  std::vector<double> sums(static_cast<size_t>(extent_of(kept)));
  SumCursor cursor(source.shape(), kept);
  any_number(source, [&](double number) {
    sums[cursor.next()] += squares ? number * number : number;
    return false;
  });
  for (double& sum : sums) {
    if (is_norm) sum = std::sqrt(sum);
    if (is_mean) sum /= extent_of(source.shape()) / extent_of(kept);
  }
  return call.result(sums);
}

}  // namespace graft::evaluators
