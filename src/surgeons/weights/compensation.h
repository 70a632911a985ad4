#pragma once

#include <functional>
#include <vector>

#include "platform/file.h"
#include "surgeons/weights/grid_search.h"
#include "tensor/row_rounder.h"

namespace graft::weights {

/// Rounds a weight a column at a time, and has the later columns make up for the errors of the
/// earlier ones, as far as their inputs are correlated. That is GPTQ (Frantar et al., 2022) with
/// the most active inputs first, in the form of LDLQ (Chee et al., 2023), which inverts no matrix.
class Compensator {
 public:
  /// Sums of squares, of the weight and of the change in it: as they are, and as they show in its
  /// results on the calibration data.
  struct Loss {
    RowRounder::Loss weights;
    RowRounder::Loss outputs;
  };
  /// One form of the weight to make, and where in the file its three tensors go.
  struct Target {
    BlockFormat format;
    uint64_t codes, scales, zero_points;
  };

  /// `covariance` is the sum over `samples` inputs of each one's product with itself.
  Compensator(std::vector<float> covariance, int64_t columns, int64_t samples);

  /// Uses every core, and gives the same result with any number. `checkpoint` may throw.
  std::vector<Loss> round(const Tensor& matrix, DType scale_type, const std::string& name,
                          const std::vector<Target>& targets, const OutputFile& file,
                          const std::function<void()>& checkpoint) const;

 private:
  class Tile;

  int64_t columns_;
  /// The columns, from the least active to the most.
  std::vector<int64_t> order_;
  /// The Cholesky factor of the covariance in that order, each column divided by its diagonal.
  std::vector<float> factor_;
  /// The squares of that diagonal: what an error costs that no later column can make up for.
  std::vector<float> costs_;
  /// What was added to the diagonal of the covariance, in that order.
  std::vector<float> damping_;
  /// In the weight's own order.
  std::vector<ColumnStake> stakes_;
};

}  // namespace graft::weights
