#include "base/json.h"

#include <set>
#include <vector>

#include "base/json_text.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/format.h"

namespace graft {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
// Copying and printing a value recurse over it.
constexpr int kDeepest = 100;

// Without the library's own "[json.exception...] parse error at ".
std::string cause_of(std::string_view message) {
  for (const std::string_view prefix : {"] ", "parse error at "})
    if (const size_t at = message.find(prefix); at != std::string_view::npos)
      message.remove_prefix(at + prefix.size());
  return printable(message);
}

// Before parsing, since an object that grows copies its members, and a callback for each value
// takes time that is quadratic in the length of a list.
bool is_too_deep(std::string_view source) {
  int depth = 0;
  bool in_string = false;
  for (size_t at = 0; at < source.size() && depth <= kDeepest; ++at) {
    const char c = source[at];
    if (c == '"') in_string = !in_string;
    if (in_string && c == '\\') ++at;
    if (!in_string && (c == '[' || c == '{')) ++depth;
    if (!in_string && (c == ']' || c == '}') && depth > 0) --depth;
  }
  return depth > kDeepest;
}

[[noreturn]] void refuse_depth() { throw Error(text("it is nested more than {} deep", kDeepest)); }

}  // namespace

Json parse_json(std::string_view source) {
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) refuse_depth();
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      throw Error(text("an object has the key {} twice", quote(value.get<std::string>())),
                  "rename or remove one of them");
    return true;
  };
  try {
    return Json::parse(source, check, true, true);
  } catch (const Json::exception& error) {
    throw Error(cause_of(error.what()), "the file must be JSON, saved as UTF-8");
  }
}

Json parse_plain_json(std::string_view source) {
  if (is_too_deep(source)) refuse_depth();
  try {
    return Json::parse(source);
  } catch (const Json::exception& error) {
    throw Error(cause_of(error.what()));
  }
}

std::optional<Json> try_parse_json(std::string_view source) {
  if (is_too_deep(source)) return std::nullopt;
  Json value = Json::parse(source, nullptr, false);
  if (value.is_discarded()) return std::nullopt;
  return std::make_optional(std::move(value));
}

std::optional<JsonScalar> parse_json_scalar(std::string_view source) {
  const Json value = try_parse_json(source).value_or(Json());
  if (value.is_boolean()) return value.get<bool>();
  if (value.is_string()) return value.get<std::string>();
  if (!value.is_number()) return std::nullopt;
  if (value.is_number_float() || (value.is_number_unsigned() && value.get<uint64_t>() > INT64_MAX))
    return value.get<double>();
  return value.get<int64_t>();
}

std::optional<std::map<std::string, std::string>> parse_json_members(std::string_view source) {
  const Json object = try_parse_json(source).value_or(Json());
  if (!object.is_object()) return std::nullopt;
  std::map<std::string, std::string> members;
  for (const auto& member : object.items()) members[member.key()] = dump_json(member.value());
  return members;
}

std::string json_object_of(const std::map<std::string, int64_t>& members) {
  return dump_json(members);
}

bool is_json(std::string_view source) { return Json::accept(source); }

std::string dump_json(const Json& value, std::optional<int> indent) {
  return value.dump(indent.value_or(-1), ' ', false, Json::error_handler_t::replace);
}

}  // namespace graft
