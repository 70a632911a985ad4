#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

// For those who need only flat JSON, and so can do without base/json.h, which is slow to compile.
namespace graft {

/// An integer that is too large for `int64_t` is a `double`.
using JsonScalar = std::variant<bool, int64_t, double, std::string>;

/// Nothing for null, a list, an object, or what is not JSON.
std::optional<JsonScalar> parse_json_scalar(std::string_view source);

/// The members of an object, with their values as JSON. Nothing for anything else.
std::optional<std::map<std::string, std::string>> parse_json_members(std::string_view source);

/// Whether the text is JSON, however deeply it is nested.
bool is_json(std::string_view source);

std::string json_object_of(const std::map<std::string, int64_t>& members);

}  // namespace graft
