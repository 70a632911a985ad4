#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <vector>

#include "ops/facts.h"
#include "ops/operators.h"

// What the evaluators of all operators share.
namespace graft::evaluators {

/// Thrown by an evaluator that declines, and caught by `evaluate`.
struct NotEvaluated : std::exception {};

inline void require(bool condition) {
  if (!condition) throw NotEvaluated();
}

template <class T>
T required(std::optional<T> known) {
  require(known.has_value());
  return *std::move(known);
}

/// The request for one output of a node whose inputs are constants. Unless it is for a recipe that
/// only moves data, the node fits its schema, but its shapes, indices and attributes may hold
/// anything. Every accessor declines rather than fail.
struct Call {
  const NodeFacts& view;
  const Node& node;
  const Operator& op;
  size_t slot;
  /// The output's type, as far as it was inferred.
  const Type& type;
  int64_t size_limit;

  /// The output's shape. An evaluator that finds the shape from the data does without.
  Ints shape() const;
  const Tensor& input(size_t index) const;
  /// An input's elements, as `double` or `int64_t`, if that holds them exactly.
  template <class Number>
  std::vector<Number> numbers(size_t index) const;
  /// The integer in an input of one element.
  int64_t integer(size_t index) const;

  /// The output, from elements that its type can hold. Reals are rounded once.
  Tensor result(const std::vector<double>& elements) const;
  Tensor result(const Ints& elements) const;

  /// Declines if an input after the first is more than a number or a list.
  void require_flat_parameters() const;
  /// Declines if a tensor of that shape is beyond the size limit.
  void require_small(const Ints& sizes) const;
  /// Declines if that many steps are out of proportion to the size limit.
  void require_affordable(double steps) const;
};

template <>
std::vector<double> Call::numbers(size_t index) const;
template <>
Ints Call::numbers(size_t index) const;

/// The number of elements, with empty axes counted as 1, since loops over the others still run.
double extent_of(const Ints& shape);

/// Sums and products of integers decline on overflow, where some runtimes wrap and some saturate.
inline double plus(double a, double b) { return a + b; }
inline double times(double a, double b) { return a * b; }
int64_t plus(int64_t a, int64_t b);
int64_t times(int64_t a, int64_t b);

/// Positions in the row-major order of a tensor.
using Offsets = std::vector<size_t>;
/// In place of an offset: the element is the fill value.
inline constexpr size_t kFill = SIZE_MAX;

Ints strides_of(const Ints& shape);
/// Of the elements of a strided view, in row-major order.
Offsets strided_offsets(const Ints& shape, const Ints& strides);

/// For each index `at` of `shape` in order, the offset of the index `from` that `locate` sets in a
/// tensor of shape `source`, or `kFill` if it returns false. Declines an index that is out of
/// range.
Offsets located_offsets(const Ints& shape, const Ints& source,
                        const std::function<bool(const Ints& at, Ints& from)>& locate);

/// A tensor of the elements at `offsets`, bit for bit. It reads little more of `source` than it
/// takes. Without a `fill`, the fill value is zero.
Tensor pick(const Tensor& source, const Offsets& offsets, const Ints& shape,
            const Tensor* fill = nullptr);

/// The same elements in memory, with no recipe beneath them.
Tensor held(const Tensor& tensor);

}  // namespace graft::evaluators
