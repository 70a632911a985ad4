#pragma once

#include <filesystem>
#include <map>
#include <vector>

#include "platform/staged_file.h"
#include "surgeons/weights/compensation.h"
#include "surgeons/weights/readers.h"

namespace graft::weights {

/// Rounds each weight into a file as soon as the covariances of its inputs are known.
class CompensatedWeights {
 public:
  struct Covariance {
    /// Of float32 numbers. It is removed when it has served.
    std::filesystem::path file;
    int64_t samples;
  };

  CompensatedWeights(const std::vector<Weight>& weights,
                     const std::vector<std::vector<BlockFormat>>& formats,
                     std::filesystem::path file);

  /// The values whose covariances it needs.
  Inputs inputs() const;
  void take(const Value* input, Covariance covariance, const std::function<void()>& checkpoint);
  /// Each weight in each of its formats. Their tensors keep the file open.
  std::vector<std::vector<Rounded>> finish();

 private:
  /// Weights with the same inputs, which share the costly factoring.
  struct Group {
    Inputs inputs;
    std::vector<size_t> members;
    bool is_done = false;
  };

  void round(const Group& group, const std::function<void()>& checkpoint);
  Compensator::Target place(const Weight& weight, const BlockFormat& format);

  const std::vector<Weight>& weights_;
  const std::vector<std::vector<BlockFormat>>& formats_;
  std::vector<Group> groups_;
  std::map<const Value*, Covariance> covariances_;
  std::filesystem::path path_;
  StagedFile file_;
  uint64_t file_size_ = 0;
  /// For each weight that is done, and each of its formats.
  std::vector<std::vector<Compensator::Target>> targets_;
  std::vector<std::vector<Compensator::Loss>> losses_;
};

}  // namespace graft::weights
