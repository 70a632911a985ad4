#pragma once

#include <optional>

#include "analysis/analysis.h"

namespace graft {

/// `input * weight + bias`, by a `MatMul` or a `MatMulNBits`.
struct Projection {
  const Node* product;
  /// The `Add` of a bias, if there is one.
  const Node* sum = nullptr;
  const Value* bias = nullptr;

  const Value* input() const { return product->input(0); }
  const Value* weight() const { return product->input(1); }
  bool is_quantized() const { return !product->is("MatMul"); }
};

std::optional<Projection> read_projection(const Value* value);

}  // namespace graft
