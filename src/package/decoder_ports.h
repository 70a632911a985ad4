#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "graft/model.h"
#include "package/interface_changes.h"

namespace graft {

/// A decoder's inputs and outputs, by the roles that GenAI has for them. Exporters and runtimes
/// agree on those roles by name, so a port has the role of its name, or of the one it came with.
struct DecoderPorts {
  struct Port {
    /// Empty unless it is a cache.
    std::string layer;
    std::string name;
    Type type;

    /// The size of an axis, if it is a number. Negative axes count from the end.
    std::optional<int64_t> size(int axis) const;
    size_t rank() const { return type.shape ? type.shape->size() : 0; }
  };
  using ByRole = std::map<std::string, std::vector<Port>>;

  DecoderPorts(const Graph& graph, const InterfaceChanges& changes);

  /// Empty if no input has the role.
  const std::vector<Port>& input(const std::string& role) const;

  ByRole inputs;
  ByRole outputs;
  /// The inputs that need a value, and have no role.
  std::vector<std::string> other_inputs;
};

namespace role {
inline constexpr const char* kKeys = "past_key_names";
inline constexpr const char* kValues = "past_value_names";
inline constexpr const char* kConvolutions = "past_conv_names";
inline constexpr const char* kRecurrences = "past_recurrent_names";
}  // namespace role

}  // namespace graft
