#pragma once

#include <vector>

#include "measure/worker.h"
#include "surgeons/weights/readers.h"

namespace graft::weights {

/// Runs a model on sample inputs, to learn how to round its weights and which of them matter.
class Calibration {
 public:
  /// `stand_in` is a quantised copy of the model, which writes the text if the user gave no data.
  Calibration(Rewriter& rewriter, const Settings& settings, const std::vector<Weight>& weights,
              Model& stand_in);

  /// Each weight in each of its formats. One that no product of the main graph reads has no inputs
  /// to measure, and is rounded to the nearest codes.
  std::vector<std::vector<Rounded>> round(const std::vector<std::vector<BlockFormat>>& formats);

  /// For each weight, how much the model's outputs change if it alone is replaced by that matrix.
  /// That is a KL divergence for a language model, and otherwise a relative squared error.
  std::vector<double> losses_with(const std::vector<const BlockMatrix*>& matrices);

  /// Whether `losses_with` can tell.
  static bool can_probe(const Weight& weight);

 private:
  measure::Progress progress_of(std::string_view task, double from = 0, double to = 1);

  Rewriter& rewriter_;
  const std::vector<Weight>& weights_;
  measure::Worker worker_;
  /// The outputs that a loss is measured on.
  Inputs scored_;
};

}  // namespace graft::weights
