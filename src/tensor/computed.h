#pragma once

#include <functional>
#include <string>

#include "graft/tensor.h"

namespace graft {

/// The bytes of `count` units from `first` on. Several threads may call it at once.
using ComputeUnits = std::function<std::string(int64_t first, int64_t count)>;

/// A tensor that is computed from `sources` as it is written, `unit` elements or more at a time.
/// `recipe` tells the computation from any other over the same sources.
Tensor computed(DType dtype, Ints shape, int64_t unit, std::string recipe,
                const std::vector<Tensor>& sources, ComputeUnits compute);

/// Elements `[first, first + count)` in row-major order. Unlike `Tensor::reals`, it also reads the
/// 4-bit integers.
std::vector<double> elements_of(const Tensor& tensor, int64_t first, int64_t count);

}  // namespace graft
