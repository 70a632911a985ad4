#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recognition/elements.h"

// Reads one element of a tensor as a product with weights, whichever side they are on and however
// they are picked, turned or stacked.
namespace graft::surgeons {

/// As `trail`, but also through casts that keep a number up to rounding.
std::vector<Element> copies_of(Analysis& analysis, Element element);
/// The last of those.
Element origin_of(Analysis& analysis, const Element& element);

/// The sum of `left * right` as `variable` runs up to `length`.
struct Contraction {
  const Node* node;
  Element left;
  Element right;
  Dim variable;
  int64_t length;
};

/// Of a `MatMul`, a `Gemm` without its addend, or a `ReduceSum` of a `Mul`. `name` is the
/// variable's.
std::optional<Contraction> read_contraction(Analysis& analysis, const Element& element,
                                            const std::string& name);

/// An element of a constant, or of a `DequantizeLinear` of constants.
struct Stored {
  Element element;
  /// If it is gathered, the element that says from where. Its index then has `expert_variable`.
  std::optional<Element> choice = {};
  /// How many there are to choose from.
  int64_t experts = 1;
};

Dim expert_variable(int64_t experts);

/// The sum of `weight * input` as `variable` runs up to `length`, plus `bias`.
struct Linear {
  const Node* node;
  Element input;
  Dim variable;
  int64_t length;
  /// Of a `MatMulNBits`: its codes, with the index that they would have as `[N, K]`.
  Stored weight;
  std::optional<Stored> bias = {};
};

std::optional<Linear> read_linear(Analysis& analysis, const Element& element,
                                  const std::string& name);

}  // namespace graft::surgeons
