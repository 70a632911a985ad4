#pragma once

#include <functional>
#include <vector>

#include "surgeons/weights/calibration.h"

namespace graft::weights {

/// Spends the bytes of `max_size` where they lower the measured loss most.
class Budget {
 public:
  /// The size of the model's files if the weights have these formats.
  using SizeWith = std::function<uint64_t(const std::vector<BlockFormat>&)>;

  /// Throws `Error` with the smallest possible size, if that is too large.
  Budget(const Settings& settings, const std::vector<Weight>& weights,
         const std::vector<BlockFormat>& usual, SizeWith size_with);

  std::vector<Rounded> spend(Calibration& calibration) const;

 private:
  std::vector<std::vector<size_t>> alike_weights() const;
  std::vector<BlockFormat> formats_at(const std::vector<size_t>& picks) const;

  const std::vector<Weight>& weights_;
  SizeWith size_with_;
  /// For each weight, the smallest first.
  std::vector<std::vector<BlockFormat>> formats_;
  uint64_t most_ = 0;
  uint64_t least_ = 0;
};

}  // namespace graft::weights
