#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graft/node.h"

namespace graft {

struct ProviderOption {
  std::string_view key;
  /// Empty means that the key is left out.
  std::string_view value;
};

/// An option that decides whether the provider replays a captured graph.
struct CaptureOption {
  std::string_view key;
  /// The value for a decoder that can be captured, and that for any other model.
  std::string_view preferred;
  std::string_view off;
};

/// What ONNX Runtime GenAI is told of a target.
struct GenaiSettings {
  /// The key under `provider_options`; empty for the CPU.
  std::string_view provider = {};
  std::vector<ProviderOption> options = {};
  std::vector<CaptureOption> capture = {};
  bool shares_cache = true;
  /// A cap on `max_length`, which a shared cache is allocated for. 0 means none.
  int64_t longest_shared_cache = 0;
};

/// A provider on a device, with the surgeons that suit it.
struct Target {
  std::string_view provider;
  std::string_view runtime_name;
  std::string_view device;
  /// As `--surgeons` takes them. Empty means no surgery at all.
  std::string_view surgeons = {};
  GenaiSettings genai = {};
  /// Operators without a kernel. A target that has some is reached by lowering.
  std::vector<OpId> lacks = {};
};

/// A part of a profile.
struct Stage {
  /// Empty for the target's own list.
  std::string_view name;
  std::string_view surgeons;
};

const std::vector<Target>& all_targets();

/// The stages that all profiles share, around the target's own list.
std::vector<Stage> stages_of(const Target& target);

/// What `--onnx_standard` runs.
inline constexpr Stage kStandardStage = {
    "standard", "RemoveDeadCode,LowerRuntimeOperators,InlineModelLocalFunctions"};

/// Names are in any letter case. Throws `UsageError` with the valid choices.
const Target& find_target(std::string_view provider, std::string_view device);

/// The short name of a provider that is given by either name; in lower case if it is unknown.
std::string short_provider_name(std::string_view provider);

}  // namespace graft
