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

/// Whether the package lacks a `genai_config.json`, and has a checkpoint's config to make one from.
bool wants_genai_draft(const Package& package);

/// `model` is the package's `decoder` as it will be written, after `changes`.
GenaiDraft draft_genai_config(const Package& package, const Component& decoder, const Model& model,
                              const InterfaceChanges& changes);

}  // namespace graft
