#pragma once

#include <memory>
#include <string>
#include <vector>

#include "package/genai_config.h"
#include "package/interface_changes.h"
#include "package/package.h"

namespace graft {

struct GenaiDraft {
  /// For the CPU, and without shared buffers. Null if the model is not one for GenAI.
  std::unique_ptr<GenaiConfig> config;
  std::vector<std::string> warnings;
};

/// The component to make a `genai_config.json` for. Null if the package has that file, or lacks a
/// checkpoint's config or a decoder that stands alone; a user who may expect the file is warned.
const Component* decoder_to_describe(const Package& package, std::vector<std::string>& warnings);

/// `model` is the package's `decoder` as it will be written, after `changes`.
GenaiDraft draft_genai_config(const Package& package, const Component& decoder, const Model& model,
                              const InterfaceChanges& changes);

}  // namespace graft
