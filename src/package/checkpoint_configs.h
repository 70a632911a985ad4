#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/json_fwd.h"
#include "package/package.h"

namespace graft {

/// What the files that transformers saves beside a model say of its text decoder.
/// A setting of an unexpected type counts as absent.
class CheckpointConfigs {
 public:
  static constexpr const char* kModelFile = "config.json";
  static constexpr const char* kGenerationFile = "generation_config.json";
  static constexpr const char* kTokenizerFile = "tokenizer_config.json";
  static constexpr const char* kVocabularyFile = "tokenizer.json";

  /// Throws `Error` for a file that is no JSON object.
  explicit CheckpointConfigs(const Package& package);

  /// The first of these that the model has as a positive number. Families differ in their names.
  std::optional<int64_t> size(std::initializer_list<const char*> keys) const;

  /// A default for generating. Null if there is none.
  const Json& generation_setting(const char* key) const;

  /// The length beyond which the rotation changes for all tokens, if it does.
  std::optional<int64_t> long_rotation_threshold() const;

  /// Every id that some file gives for a role such as "eos" or "pad", the most trusted first.
  std::vector<int64_t> tokens(const std::string& role) const;

 private:
  struct Files;
  std::shared_ptr<const Files> files_;
};

}  // namespace graft
