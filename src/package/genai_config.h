#pragma once

#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "package/interface_changes.h"

namespace graft {

struct Target;

/// A package's `genai_config.json`. ONNX Runtime GenAI rejects unknown keys, so none is added.
class GenaiConfig {
 public:
  static constexpr std::string_view kFileName = "genai_config.json";

  explicit GenaiConfig(std::string path);
  GenaiConfig(const GenaiConfig&) = delete;
  GenaiConfig& operator=(const GenaiConfig&) = delete;
  ~GenaiConfig();

  /// Relative to the package. Empty if the config names none.
  std::string decoder_file() const;

  /// Updates the names that the config has for the model in `file`. Returns warnings.
  std::vector<std::string> follow_interface(const std::string& file,
                                            const InterfaceChanges& changes);

  /// Decides whether past and present are one buffer. It is turned on only with `may_start`.
  void follow_caches(const Model& decoder, const Target* target, bool may_start);

  /// Points every model at the target. After `follow_caches`, on which graph capture depends.
  void set_provider(const Target& target);

  /// Those that surgery can change, by their path, with their values as JSON.
  std::vector<std::pair<std::string, std::string>> settings() const;

  /// Nothing if the content is as it was.
  std::optional<std::string> changed_text() const;

 private:
  bool shares_buffer() const;
  void stop_capture();

  std::string path_;
  std::unique_ptr<nlohmann::ordered_json> original_;
  std::unique_ptr<nlohmann::ordered_json> root_;
  bool was_capturable_;
  bool is_capturable_;
};

}  // namespace graft
