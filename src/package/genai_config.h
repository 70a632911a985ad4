#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "package/interface_changes.h"

namespace graft {

struct GenaiSettings;

/// A package's `genai_config.json`. ONNX Runtime GenAI rejects unknown keys, so none is added.
class GenaiConfig {
 public:
  static constexpr const char* kFileName = "genai_config.json";

  explicit GenaiConfig(std::filesystem::path path);
  /// For a package that has no file at `path`.
  GenaiConfig(std::filesystem::path path, const Json& draft);
  GenaiConfig(const GenaiConfig&) = delete;
  GenaiConfig& operator=(const GenaiConfig&) = delete;
  ~GenaiConfig();

  /// Relative to the package. Empty if the config names none.
  std::string decoder_file() const;

  /// Whether the decoder's options name the provider, as GenAI calls it.
  bool is_for(std::string_view provider) const;

  /// Updates the names that the config has for the model in `file`. Returns warnings.
  std::vector<std::string> follow_interface(const std::string& file,
                                            const InterfaceChanges& changes);

  /// A warning, if the pad token would make GenAI miscount a prompt.
  std::vector<std::string> check_pad_token() const;

  /// Decides whether past and present are one buffer. It is turned on only with `may_start`.
  void follow_caches(const Model& decoder, const GenaiSettings* target, bool may_start);

  /// Stops asking for caches of a window's size for layers that no longer drop old tokens.
  void follow_windows(const Model& decoder, const GenaiSettings& target);

  /// Points every model at the target. After `follow_caches`, on which graph capture depends.
  void set_provider(const GenaiSettings& target);

  /// Those that surgery can change, by their path, with their values as JSON.
  std::vector<std::pair<std::string, std::string>> settings() const;

  /// Nothing if the content is as it was.
  std::optional<std::string> changed_text() const;

 private:
  bool shares_buffer() const;
  void stop_capture();

  std::filesystem::path path_;
  /// Null for a draft.
  std::unique_ptr<Json> original_;
  std::unique_ptr<Json> root_;
  bool was_capturable_;
  bool is_capturable_;
};

}  // namespace graft
