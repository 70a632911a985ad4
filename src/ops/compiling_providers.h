#pragma once

#include <string_view>

namespace graft {

/// Whether the provider compiles runs of nodes for fixed sizes. Any node that it refuses, however
/// small, then cuts the model in two.
inline bool provider_compiles(std::string_view provider) { return provider.starts_with("qnn"); }

}  // namespace graft
