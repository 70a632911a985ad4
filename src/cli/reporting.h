#pragma once

#include <string>

#include "cli/arguments.h"
#include "graft/apply.h"

namespace graft::cli {

/// The flags of `apply` that decide what the user is told.
class Reporting {
 public:
  void declare(Arguments& arguments);
  /// Runs `apply`, and prints and stores what it did.
  int run(const std::string& input, const std::string& output, ApplyOptions options) const;

 private:
  std::string report_path_;
};

}  // namespace graft::cli
