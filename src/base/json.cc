#include "base/json.h"

#include <set>
#include <vector>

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

}  // namespace

Json parse_json(std::string_view source) {
  if (source.starts_with(kByteOrderMark)) source.remove_prefix(kByteOrderMark.size());
  std::vector<std::set<std::string>> keys;
  const auto check = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) throw Error(text("it is nested more than {} deep", kDeepest));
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

}  // namespace graft
