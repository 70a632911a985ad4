#include "ops/call.h"

#include <algorithm>
#include <cmath>

#include "ir/symbolic.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft::evaluators {
namespace {

// Enough to multiply two square matrices of FoldConstants' default limit.
constexpr double kStepsForEachElement = 256;
// Below this, a double holds every integer.
constexpr double kExactIntegers = 0x1p53;
// Below 2^63 by more than a double's rounding.
constexpr double kSafeMagnitude = 0x1.fffp62;

void require_count(const Ints& shape, size_t count) {
  require(product(to_shape(shape)) == static_cast<int64_t>(count));
}

}  // namespace

Ints Call::shape() const {
  Ints sizes = required(type.shape ? to_ints(*type.shape) : std::nullopt);
  for (const int64_t size : sizes) require(size >= 0);
  return sizes;
}

const Tensor& Call::input(size_t index) const {
  require(view.constant(index) != nullptr);
  return *view.constant(index);
}

template <>
std::vector<double> Call::numbers(size_t index) const {
  const Tensor& tensor = input(index);
  require(is_numeric(tensor.dtype()));
  std::vector<double> elements = tensor.reals();
  if (!is_float(tensor.dtype()))
    for (const double element : elements) require(std::abs(element) < kExactIntegers);
  return elements;
}

template <>
Ints Call::numbers(size_t index) const {
  const Tensor& tensor = input(index);
  require(is_integer(tensor.dtype()) || tensor.dtype() == DType::boolean);
  Ints elements = tensor.ints();
  if (tensor.dtype() != DType::uint64 && tensor.dtype() != DType::boolean) return elements;
  // The upper half of uint64 does not fit, and a boolean's byte may hold anything.
  for (const int64_t element : elements)
    require(element >= 0 && wrapped_to(tensor.dtype(), element) == element);
  return elements;
}

int64_t Call::integer(size_t index) const {
  require(input(index).size() == 1 && input(index).shape().size() <= 1);
  return numbers<int64_t>(index)[0];
}

Tensor Call::result(const std::vector<double>& elements) const {
  if (is_float(type.dtype)) {
    require_count(shape(), elements.size());
    return Tensor::from_reals(type.dtype, shape(), elements);
  }
  Ints whole;
  for (const double element : elements) {
    require(std::abs(element) < kExactIntegers && std::trunc(element) == element);
    whole.push_back(static_cast<int64_t>(element));
  }
  return result(whole);
}

Tensor Call::result(const Ints& elements) const {
  require(is_numeric(type.dtype));
  require_count(shape(), elements.size());
  for (const int64_t element : elements)
    require(type.dtype == DType::uint64 ? element >= 0
                                        : wrapped_to(type.dtype, element) == element);
  return Tensor::from_ints(type.dtype, shape(), elements);
}

void Call::require_flat_parameters() const {
  for (size_t index = 1; index < view.inputs.size(); ++index)
    require(!node.input(index) || input(index).shape().size() <= 1);
}

void Call::require_small(const Ints& sizes) const {
  require(extent_of(sizes) <= static_cast<double>(size_limit));
}

void Call::require_affordable(double steps) const {
  require(steps <= static_cast<double>(size_limit) * kStepsForEachElement);
}

double extent_of(const Ints& shape) {
  double extent = 1;
  for (const int64_t size : shape) extent *= static_cast<double>(std::max<int64_t>(size, 1));
  return extent;
}

int64_t plus(int64_t a, int64_t b) {
  require(b > 0 ? a <= INT64_MAX - b : a >= INT64_MIN - b);
  return a + b;
}

int64_t times(int64_t a, int64_t b) {
  require(a == 1 || b == 1 ||
          std::abs(static_cast<double>(a) * static_cast<double>(b)) < kSafeMagnitude);
  return a * b;
}

Ints strides_of(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis)
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Offsets strided_offsets(const Ints& shape, const Ints& strides) {
  Offsets offsets = {0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Offsets longer;
    longer.reserve(offsets.size() * static_cast<size_t>(shape[axis]));
    for (const size_t base : offsets)
      for (int64_t i = 0; i < shape[axis]; ++i)
        longer.push_back(base + static_cast<size_t>(i * strides[axis]));
    offsets = std::move(longer);
  }
  return offsets;
}

Offsets located_offsets(const Ints& shape, const Ints& source,
                        const std::function<bool(const Ints& at, Ints& from)>& locate) {
  Offsets offsets(std::ranges::count(shape, 0) ? 0 : static_cast<size_t>(extent_of(shape)), kFill);
  Ints at(shape.size());
  Ints from(source.size());
  for (size_t& offset : offsets) {
    if (locate(at, from)) {
      require(from.size() == source.size());
      offset = 0;
      for (size_t axis = 0; axis < source.size(); ++axis) {
        require(from[axis] >= 0 && from[axis] < source[axis]);
        offset = offset * static_cast<size_t>(source[axis]) + static_cast<size_t>(from[axis]);
      }
    }
    for (size_t axis = shape.size(); axis-- > 0 && ++at[axis] == shape[axis];) at[axis] = 0;
  }
  return offsets;
}

Tensor pick(const Tensor& source, const Offsets& offsets, const Ints& shape, const Tensor* fill) {
  const auto width = static_cast<size_t>(bit_width(source.dtype()) / 8);
  require(width > 0 && (!fill || (fill->size() == 1 && fill->dtype() == source.dtype())));
  require_count(shape, offsets.size());
  const std::string filler = fill ? fill->bytes() : std::string(width, '\0');
  std::string bytes(offsets.size() * width, '\0');
  const bool is_short = source.byte_size() <= std::max<uint64_t>(bytes.size() * 4, kChunkBytes);
  const Tensor near = is_short ? held(source) : source;
  for (size_t first = 0, end = 1; first < offsets.size(); first = end++) {
    if (offsets[first] == kFill) {
      filler.copy(&bytes[first * width], width);
      continue;
    }
    while (end < offsets.size() && offsets[end] == offsets[end - 1] + 1) ++end;
    near.storage()->read(offsets[first] * width, {&bytes[first * width], (end - first) * width});
  }
  return Tensor::from_bytes(source.dtype(), shape, std::move(bytes));
}

Tensor held(const Tensor& tensor) {
  return Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes());
}

}  // namespace graft::evaluators
