#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "graft/model.h"
#include "graft/report.h"

namespace graft {

/// Has pairs of models compared by the Python package, on the user's own ONNX Runtime.
class Judge {
 public:
  enum class Side : uint8_t { before, after };

  struct Ruling {
    /// If so, the rest is about the difference, and no later pair was looked at.
    bool different;
    Check::Verdict verdict;
    double error;
    double tolerance;
    std::string message;
  };

  /// `provider` is used if the runtime has it, and the CPU otherwise.
  Judge(std::string python, std::string provider);
  Judge(const Judge&) = delete;
  Judge& operator=(const Judge&) = delete;
  ~Judge();

  void submit(size_t pair, Side side, const Model& model) const;
  /// One process compares them all, in that order. Throws `VerificationNotRun`.
  std::vector<Ruling> compare(const std::vector<size_t>& pairs) const;
  /// Moves a pair to a folder that outlives the judge, as `before.onnx` and `after.onnx`.
  std::filesystem::path keep(size_t pair) const;

 private:
  std::filesystem::path folder_of(size_t pair) const { return scratch_ / std::to_string(pair); }

  std::string python_;
  std::string provider_;
  std::filesystem::path scratch_;
};

}  // namespace graft
