#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

// GenAI names a cache of all layers with one pattern, in which `%d` is the layer's number.
namespace graft {

struct LayerName {
  /// Empty for a name that belongs to no layer.
  std::string layer;
  std::string name;
};

/// The layer number that makes `pattern` into `name`; "" if it is that name without one.
std::optional<std::string> layer_in(std::string_view name, std::string_view pattern);

/// The one pattern that spells all of `members`, of which there is at least one.
std::optional<std::string> pattern_of(const std::vector<LayerName>& members);

}  // namespace graft
