#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graft/apply.h"
#include "graft/verify.h"
#include "pipeline/capture.h"

namespace graft {

/// The paths that a run is known to use so far.
struct RunFiles {
  std::vector<std::filesystem::path> read = {};
  /// Files, and the folders of packages.
  std::vector<std::filesystem::path> written = {};
};

/// Lets a caller write files of its own together with the run's. A hook that throws ends the run
/// with nothing written.
struct RunHooks {
  /// Called whenever more is known.
  std::function<void(const RunFiles&)> check_files = {};
  /// Everything has been written out of sight.
  std::function<void(const Report&)> before_publishing = {};
  /// Called again and again while another run has this output.
  std::function<void(const std::filesystem::path&)> while_waiting = {};
};

/// `apply` from path to path, or with `checks`, `apply_verified`.
Report apply_on_disk(const std::string& input, const std::string& output,
                     const ApplyOptions& options, const std::optional<VerifyOptions>& checks,
                     const RunHooks& hooks = {}, const std::optional<Capture>& capture = {});

}  // namespace graft
