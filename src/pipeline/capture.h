#pragma once

#include <filesystem>
#include <string>

#include "graft/error.h"

namespace graft {

/// What `graft capture` says of the package that it hands over, whose models have no weights.
struct Capture {
  /// Where a capture goes if nothing names an output.
  static constexpr const char* kDefaultOutput = "onnx-model";
  /// Before the export, the input is an empty folder. This file in it then tells capture where the
  /// outputs are, and what a recipe asks of the export.
  static constexpr const char* kRequestFile = "request.json";

  /// The model id or the folder, which stands for the input in the report.
  std::string checkpoint;
  /// For each model FILE of the package, this folder has FILE.json; see `bind_weights`.
  /// It is empty before the export, when the request is only to be checked.
  std::filesystem::path bindings = {};
};

/// A recipe is sound, but starts from a checkpoint, which only Python can export.
class NeedsCapture : public UsageError {
 public:
  explicit NeedsCapture(const std::string& checkpoint)
      : UsageError(
            checkpoint + ": the recipe has to export this checkpoint",
            "run it with the graft command, or with onnx_graft.capture and its config argument"),
        checkpoint_(checkpoint) {}

  const std::string& checkpoint() const { return checkpoint_; }

 private:
  std::string checkpoint_;
};

}  // namespace graft
