#pragma once

#include <nlohmann/json_fwd.hpp>

namespace graft {

/// The one JSON type, as each further one is compiled anew. Objects keep the order of their keys.
using Json = nlohmann::ordered_json;

}  // namespace graft
