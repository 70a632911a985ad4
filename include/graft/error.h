#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace graft {

/// The work could not be done, and nothing was written.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, std::string hint = {})
      : std::runtime_error(message), hint_(std::move(hint)) {}

  /// What the user can do about it. May be empty.
  const std::string& hint() const { return hint_; }

 private:
  std::string hint_;
};

/// The request itself is wrong: an unknown name, a bad option, an invalid target.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// Verification found that the result computes something else.
class VerificationFailed : public Error {
 public:
  using Error::Error;
};

/// Verification was asked for, and could not be carried out.
class VerificationNotRun : public Error {
 public:
  using Error::Error;
};

}  // namespace graft
