#pragma once

#include <optional>
#include <string>
#include <vector>

#include "surgeons/weights/places.h"

namespace graft::weights {

/// How a weight is to be stored. What is not set is left to later rules, and then to the options.
struct FormatChoice {
  std::optional<bool> quantize;
  std::optional<int> bits;
  std::optional<int64_t> block_size;
  std::optional<bool> symmetric;
  std::optional<bool> calibrate;

  bool operator==(const FormatChoice&) const = default;

  /// `settings` with these choices.
  Settings over(Settings settings) const;
};

/// An entry of the option `formats`.
struct FormatRule {
  /// It applies to what is in all of these places, and has one of these names if there are any.
  Places places;
  std::vector<std::string> names;
  /// It is an error if nothing in the model has one of the names.
  bool is_required = false;
  FormatChoice choice;
};

/// Throws `UsageError`.
std::vector<FormatRule> read_format_rules(const std::string& source);

/// Takes each choice from the first rule that applies and makes it. `weight` may be null.
FormatChoice choice_for(const std::vector<FormatRule>& rules, Places places, const Weight* weight);

}  // namespace graft::weights
