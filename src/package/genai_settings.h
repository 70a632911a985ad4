#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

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

/// What ONNX Runtime GenAI is told of a provider on a device.
struct GenaiSettings {
  /// As `--execution_provider` and `--device` name them.
  std::string_view provider;
  std::string_view device;
  /// GenAI's name for the provider, under `provider_options`; empty for the CPU.
  std::string_view key = {};
  std::vector<ProviderOption> options = {};
  std::vector<CaptureOption> capture = {};
  /// It refuses to load a model for capture if any node would be left to the CPU.
  bool captures_whole_graphs = false;
  bool shares_cache = true;
  /// A cap on `max_length`, which a shared cache is allocated for. 0 means none.
  int64_t longest_shared_cache = 0;
};

const std::vector<GenaiSettings>& all_genai_settings();

/// Throws `Error` for a pair that GenAI is not known to run on.
const GenaiSettings& genai_settings_for(std::string_view provider, std::string_view device);

}  // namespace graft
