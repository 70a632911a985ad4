#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/json_fwd.h"

// Use these and not `Json::parse` or `dump`, which add seconds to the compiling of each file.
namespace graft {

/// Reads JSON as people save it: a byte order mark and comments are skipped. Throws `Error` for a
/// syntax error, with its line and column, and for a key that an object has twice.
Json parse_json(std::string_view source);

/// Reads JSON as programs write it: there are no comments, and of two equal keys the last counts.
/// Throws `Error`.
Json parse_plain_json(std::string_view source);
/// The same, with nothing in place of an error.
std::optional<Json> try_parse_json(std::string_view source);

/// On one line, unless it is to be indented. Bytes that are not UTF-8, which a name in a model may
/// have, become U+FFFD.
std::string dump_json(const Json& value, std::optional<int> indent = std::nullopt);

}  // namespace graft
