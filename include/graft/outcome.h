#pragma once

#include <memory>
#include <string>
#include <utility>

namespace graft {

/// Success, or a decline, which always has a reason.
class [[nodiscard]] Outcome {
 public:
  struct Reason {
    /// Stable, such as "shape-mismatch". "unproven" means that it may be true, but was not proved.
    std::string code;
    /// What was found and what was needed, in the model's own names.
    std::string message;
  };

  static Outcome ok() { return Outcome(nullptr); }
  static Outcome declined(std::string code, std::string message) {
    return Outcome(std::make_shared<const Reason>(Reason{std::move(code), std::move(message)}));
  }

  explicit operator bool() const { return !reason_; }
  /// Of a decline.
  const Reason& reason() const { return *reason_; }

 private:
  explicit Outcome(std::shared_ptr<const Reason> reason) : reason_(std::move(reason)) {}

  std::shared_ptr<const Reason> reason_;
};

}  // namespace graft

/// Returns from the enclosing function if the outcome is a decline.
#define GRAFT_TRY(...)                                                                        \
  do {                                                                                        \
    if (::graft::Outcome graft_outcome = (__VA_ARGS__); !graft_outcome) return graft_outcome; \
  } while (false)
