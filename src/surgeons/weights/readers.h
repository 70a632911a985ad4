#pragma once

#include "surgeons/weights/weight.h"
#include "tensor/block_matrix.h"

namespace graft::weights {

/// A weight in its new form.
struct Rounded {
  BlockMatrix matrix;
  /// Set if it was calibrated.
  std::optional<double> output_error = {};
  /// Each row is one block, and is multiplied with activations that are rounded as the model runs.
  bool is_for_integer_product = false;
};

/// Has each of the weight's readers read `rounded` instead, and lists it in the report.
void replace_readers(Rewriter& rewriter, const Settings& settings, const Weight& weight,
                     const Rounded& rounded);

/// The remark that every such edit makes.
void admit_rounding(Edit& edit);

RoundedWeight report_of(const std::string& name, uint64_t bytes_before, const Rounded& rounded);

/// Whether the graph's versions have DequantizeLinear in blocks, and 4-bit types.
bool has_blocked_dequantize(const Graph& graph);

}  // namespace graft::weights
