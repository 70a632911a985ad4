#pragma once

#include <optional>
#include <string>
#include <vector>

#include "surgeons/weights/settings.h"

namespace graft::weights {

/// A `MatMul`, `Gemm` or `Gather` that reads a weight.
struct Reader {
  const Node* node;
  /// The weight as the node gets it.
  const Value* operand;
  /// Whether that has the weight's rows as its columns.
  bool is_transposed;

  bool is_lookup() const { return node->is("Gather"); }
  bool is_in_main_graph() const { return &node->graph() == &node->graph().model().graph(); }
};

/// A constant float matrix, with all the nodes that are to read its quantised form.
struct Weight {
  std::string name;
  /// With a row for each result of a product, or for each index of a lookup.
  Tensor matrix;
  /// The narrowest type that a reader computes in.
  DType scale_type;
  std::vector<Reader> readers;
  /// What it takes now, with any copies.
  uint64_t bytes;
  /// How many routers come before it. Experts follow theirs.
  size_t routers_before = 0;

  int64_t rows() const { return matrix.shape()[0]; }
  int64_t columns() const { return matrix.shape()[1]; }
  bool is_looked_up() const;
  bool is_multiplied() const;
  /// Whether the pattern fits its name or that of a reader.
  bool is_called(std::string_view pattern) const;
  void decline(Rewriter& rewriter, const Outcome& outcome) const;
};

/// In the order in which the model uses them. It declines those that must stay as they are.
std::vector<Weight> find_weights(Rewriter& rewriter, const Settings& settings);

}  // namespace graft::weights
