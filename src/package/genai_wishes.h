#pragma once

#include <optional>
#include <string>
#include <vector>

#include "package/genai_settings.h"

namespace graft {

/// What a recipe asks of `genai_config.json`, beyond what the target calls for.
struct GenaiWishes {
  bool has_demands() const { return !search.empty() || !capture_asked_by.empty(); }
  void warn_of_missing_config(std::vector<std::string>& warnings) const;
  /// `target` with the wish for graph capture.
  GenaiSettings adjust(GenaiSettings target) const;
  /// The text of a config with the wishes for the search. Throws `Error` if graph capture was asked
  /// for, and the config for `target` has it off.
  std::string fulfil(const std::string& config, const GenaiSettings& target) const;

  /// A JSON object whose members replace those of "search". May be empty.
  std::string search = {};
  std::optional<bool> captures_graph = {};
  /// The setting that turns capture on. Empty if it is on only by default.
  std::string capture_asked_by = {};
};

}  // namespace graft
