#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "graft/apply.h"
#include "pipeline/capture.h"

namespace graft::cli {

/// The flags of `apply` that decide what is checked and what the user is told.
class Reporting {
 public:
  void declare(Arguments& arguments);
  /// Runs `apply`, and prints and stores what it did.
  int run(const std::string& input, const std::string& output, ApplyOptions options,
          const std::optional<Capture>& capture) const;

 private:
  bool verify_ = false;
  bool explain_ = false;
  std::vector<std::string> feeds_;
  std::vector<std::string> report_paths_;
};

}  // namespace graft::cli
