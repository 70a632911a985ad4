#pragma once

#include <optional>
#include <string>
#include <vector>

#include "package/package.h"

namespace graft {

struct TokenizerRepair {
  /// The new text of `tokenizer_config.json`, if it needs one.
  std::optional<std::string> settings;
  std::vector<std::string> warnings;
};

/// What it takes for ONNX Runtime GenAI to load the package's tokenizer, if it has one.
TokenizerRepair repair_tokenizer(const Package& package);

}  // namespace graft
