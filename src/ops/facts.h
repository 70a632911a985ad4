#pragma once

#include <optional>
#include <vector>

#include "graft/model.h"

namespace graft {

/// What is known of a value for every input of the model.
struct Facts {
  Type type;
  /// The elements of a small integer or boolean tensor, such as a shape, in row-major order.
  std::optional<std::vector<Dim>> contents = {};
  std::optional<Tensor> constant = {};
};

/// What a `Slice` takes along one axis.
struct AxisSlice {
  size_t axis;
  Dim start;
  Dim length;
  int64_t step;
};

/// `axis` counted from 0, if it is in range.
std::optional<size_t> normalize_axis(int64_t axis, size_t rank);

/// A node with the facts of its inputs. It reads parameters however the opset spells them.
struct NodeFacts {
  const Node& node;
  /// Null for an omitted input.
  std::vector<const Facts*> inputs;

  int64_t opset() const { return node.graph().opsets().version(); }

  /// For an omitted input these give nothing, as they do for an unknown one.
  const Facts& input(size_t slot) const;
  DType dtype(size_t slot) const { return input(slot).type.dtype; }
  const Shape* shape(size_t slot) const;
  const Tensor* constant(size_t slot) const;

  /// Whether the list is given, as that input or as that attribute.
  bool has_list(size_t slot, std::string_view attribute) const;
  std::optional<std::vector<Dim>> list(size_t slot, std::string_view attribute = {}) const;
  std::optional<Ints> ints(size_t slot, std::string_view attribute = {}) const;
  /// The "axes" list, counted from 0 and sorted.
  std::optional<std::vector<size_t>> axes(size_t slot, size_t rank) const;
  /// The "axis" attribute, in the first input.
  std::optional<size_t> axis(int64_t fallback) const;

  /// Of a `Reduce*`: the axes that it reduces, which may be none.
  std::optional<std::vector<size_t>> reduced_axes() const;
  /// Of a `Transpose`.
  std::optional<Ints> permutation() const;
  /// Of a `Slice`. A size that is not known is blank.
  std::optional<std::vector<AxisSlice>> slices() const;
  /// Of a `Split`: the piece that each output takes.
  std::optional<std::vector<AxisSlice>> pieces() const;
};

}  // namespace graft
