#pragma once

#include <filesystem>
#include <string>

namespace graft {

/// What `graft capture` says of the package that it hands over, whose models have no weights.
struct Capture {
  /// The model id or the folder, which stands for the input in the report.
  std::string checkpoint;
  /// For each model FILE of the package, this folder has FILE.json; see `bind_weights`.
  /// It is empty before the export, when the request is only to be checked.
  std::filesystem::path bindings = {};
};

}  // namespace graft
