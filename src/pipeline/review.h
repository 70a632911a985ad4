#pragma once

#include <functional>
#include <string>

#include "graft/apply.h"

namespace graft {

struct ReviewOptions {
  /// Runs each rewrite before and after, and throws `VerificationFailed` on a difference or
  /// `VerificationNotRun` if that cannot be done.
  bool verify = false;
  /// Also reports the sites that one wrong operator keeps from matching.
  bool explain = false;
  /// An interpreter that has the Python package and ONNX Runtime.
  std::string python = "python3";
  /// Called often during surgery. It may throw to cancel.
  std::function<void()> checkpoint = {};
};

/// `apply`, with these checks in place of an observer.
Report apply_reviewed(const std::string& input, const std::string& output, ApplyOptions options,
                      const ReviewOptions& review);
Report apply_reviewed(Model& model, ApplyOptions options, const ReviewOptions& review);

}  // namespace graft
