#include "package/name_pattern.h"

#include <algorithm>

namespace graft {
namespace {

constexpr std::string_view kLayer = "%d";

}  // namespace

std::optional<std::string> layer_in(std::string_view name, std::string_view pattern) {
  const size_t hole = pattern.find(kLayer);
  if (hole == std::string_view::npos)
    return name == pattern ? std::optional<std::string>("") : std::nullopt;
  const std::string_view tail = pattern.substr(hole + kLayer.size());
  if (name.size() <= hole + tail.size() || !name.starts_with(pattern.substr(0, hole)) ||
      !name.ends_with(tail))
    return std::nullopt;
  const std::string layer(name.substr(hole, name.size() - hole - tail.size()));
  if (layer.find_first_not_of("0123456789") != std::string::npos) return std::nullopt;
  return layer;
}

std::optional<std::string> pattern_of(const std::vector<LayerName>& members) {
  const auto& [layer, name] = members.front();
  if (layer.empty()) return name;
  if (name.find('%') != std::string::npos) return std::nullopt;  // GenAI hands it to printf.
  for (size_t hole = name.find(layer); hole != std::string::npos;
       hole = name.find(layer, hole + 1)) {
    const std::string pattern = std::string(name).replace(hole, layer.size(), kLayer);
    if (std::ranges::all_of(members, [&](const LayerName& member) {
          return layer_in(member.name, pattern) == member.layer;
        }))
      return pattern;
  }
  return std::nullopt;
}

}  // namespace graft
