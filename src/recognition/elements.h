#pragma once

#include <optional>
#include <vector>

#include "analysis/analysis.h"

// Follows one element of a tensor back through data movement. Its index may hold variables
// (see `index_below`), so what is found is true of all elements at once, at every size.
namespace graft {

struct Element {
  const Value* value;
  Shape index;

  friend bool operator==(const Element&, const Element&) = default;
};

/// An index with a variable of its own on each axis.
Shape free_index(const Shape& shape);

/// The element of an input that this one is a copy of. Null if the producer computes, or if
/// it cannot be told which.
std::optional<Element> step_back(Analysis& analysis, const Element& element);

/// `element`, and each that it is a copy of, nearest first.
std::vector<Element> trail(Analysis& analysis, Element element);

/// The element's place in row-major order.
std::optional<Dim> flat_offset(Analysis& analysis, const Element& element);

/// Whether two elements are copies of one.
bool same_origin(Analysis& analysis, const Element& a, const Element& b);

/// The element of `operand` that broadcasting pairs with `index` of a result of that shape.
std::optional<Element> broadcast_element(Analysis& analysis, const Value* operand,
                                         const Shape& index, const Shape& result);

/// The same for an input of the elementwise node that produces `element`.
std::optional<Element> operand_element(Analysis& analysis, const Element& element, size_t slot);

}  // namespace graft
