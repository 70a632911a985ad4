#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

namespace graft {

using Json = nlohmann::ordered_json;

/// Reads JSON as people save it: a byte order mark and comments are skipped. Throws `Error` for a
/// syntax error, with its line and column, and for a key that an object has twice.
Json parse_json(std::string_view source);

}  // namespace graft
