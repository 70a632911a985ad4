// Casts and arithmetic, as recipes.
#include <algorithm>
#include <cmath>

#include "graft/error.h"
#include "graft/format.h"
#include "graft/recipes.h"
#include "tensor/cast_kernel.h"
#include "tensor/kernels.h"
#include "tensor/pass.h"
#include "tensor/scan.h"

namespace graft::recipes {
namespace {

Ints joint_shape(const Ints& a, const Ints& b) {
  Ints shape = a.size() > b.size() ? a : b;
  const Ints& other = a.size() > b.size() ? b : a;
  for (size_t axis = 0; axis < other.size(); ++axis) {
    int64_t& size = shape[shape.size() - other.size() + axis];
    if (size == 1) size = other[axis];
    if (other[axis] != 1 && other[axis] != size)
      throw Error(text("{} and {} cannot be broadcast to one shape", a, b));
  }
  return shape;
}

}  // namespace

bool can_cast(DType from, DType to) {
  const auto is_number = [](DType dtype) {
    return is_any_float(dtype) || is_any_integer(dtype) || dtype == DType::boolean;
  };
  return is_number(from) && is_number(to) &&
         !(is_any_float(from) && is_any_integer(to) && bit_width(to) < 8);
}

Tensor cast(const Tensor& source, DType to, CastOptions options) {
  const DType from = source.dtype();
  if (!can_cast(from, to)) throw Error(text("{} cannot be cast to {}", from, to));
  if (from == to) return source.reshaped(source.shape());
  const int64_t block = 8 / std::min({bit_width(from), bit_width(to), 8});
  const auto compute = [=](const Pass::Blocks& blocks) {
    Kernels().cast(from, blocks.sources[0], to, blocks.results[0],
                   static_cast<size_t>(blocks.count * block), options);
  };
  return result_of_cast({text("cast {} {}", options.saturate, static_cast<int>(options.round_mode)),
                         {{source, block}},
                         {{to, source.shape(), block}},
                         compute});
}

bool cast_is_defined(const Tensor& source, DType to) {
  const DType from = source.dtype();
  if (!can_cast(from, to)) return false;
  if (from == to) return true;
  if (to == DType::float8e8m0)
    return !any_number(source, [](double x) { return x < 0x1p-127 || x > 0x1p127; });
  if (!is_any_float(from)) return true;
  if (to == DType::float4e2m1) return !any_number(source, [](double x) { return std::isnan(x); });
  if (to == DType::float8e4m3fnuz || to == DType::float8e5m2fnuz)
    return !any_number(source, [](double x) { return std::isinf(x); });
  if (!is_integer(to)) return true;
  const double end = std::ldexp(1.0, bit_width(to) - (is_signed_integer(to) ? 1 : 0));
  const double least = is_signed_integer(to) ? -end : 0;
  return !any_number(source, [=](double x) { return !(std::trunc(x) >= least && x < end); });
}

bool can_apply(Binary operation, DType dtype) {
  return is_float(dtype) || (is_integer(dtype) && operation <= Binary::multiply);
}

bool can_apply(Unary /*operation*/, DType dtype) { return is_float(dtype); }

Tensor apply(Binary operation, const Tensor& a, const Tensor& b) {
  constexpr std::string_view kNames[] = {"Add", "Sub", "Mul", "Div", "Min", "Max"};
  const std::string name(kNames[static_cast<size_t>(operation)]);
  const DType dtype = a.dtype();
  if (dtype != b.dtype() || !can_apply(operation, dtype))
    throw Error(text("{} cannot be computed for {} and {}", name, dtype, b.dtype()));
  const Ints shape = joint_shape(a.shape(), b.shape());
  const auto compute = [=](const Pass::Blocks& blocks) {
    Kernels().apply(operation, dtype, blocks.sources[0], blocks.sources[1], blocks.results[0],
                    static_cast<size_t>(blocks.count));
  };
  return results_of(
      {name, {{broadcast(a, shape)}, {broadcast(b, shape)}}, {{dtype, shape}}, compute})[0];
}

Tensor apply(Unary operation, const Tensor& source) {
  constexpr std::string_view kNames[] = {"Neg", "Abs", "Sqrt", "Reciprocal"};
  const std::string name(kNames[static_cast<size_t>(operation)]);
  const DType dtype = source.dtype();
  if (!can_apply(operation, dtype)) throw Error(text("{} cannot be computed for {}", name, dtype));
  const auto compute = [=](const Pass::Blocks& blocks) {
    Kernels().apply(operation, dtype, blocks.sources[0], blocks.results[0],
                    static_cast<size_t>(blocks.count));
  };
  return results_of({name, {{source}}, {{dtype, source.shape()}}, compute})[0];
}

}  // namespace graft::recipes
