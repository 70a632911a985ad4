#include "report/markup.h"

#include <algorithm>
#include <bit>

#include "base/strings.h"

namespace graft {
namespace {

// The length of the UTF-8 sequence that starts `rest`; 0 if it is malformed.
size_t sequence_length(std::string_view rest) {
  const auto ones = [](char c) { return std::countl_one(static_cast<unsigned char>(c)); };
  const auto length = static_cast<size_t>(ones(rest[0]));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > rest.size()) return 0;
  const auto lead = static_cast<unsigned char>(rest[0]), next = static_cast<unsigned char>(rest[1]);
  const bool is_overlong =
      lead < 0xC2 || (lead == 0xE0 && next < 0xA0) || (lead == 0xF0 && next < 0x90);
  const bool is_out_of_range =
      lead > 0xF4 || (lead == 0xED && next >= 0xA0) || (lead == 0xF4 && next >= 0x90);
  const bool continues =
      std::ranges::all_of(rest.substr(1, length - 1), [&](char c) { return ones(c) == 1; });
  return continues && !is_overlong && !is_out_of_range ? length : 0;
}

}  // namespace

std::string escaped(std::string_view raw) {
  const std::string visible = printable(raw);
  std::string result;
  for (std::string_view rest = visible; !rest.empty();) {
    const size_t length = sequence_length(rest);
    const int byte = static_cast<unsigned char>(rest[0]);
    if (length == 0) {
      result += text("\\x{:02x}", byte);
    } else if (std::string_view("<>&\"'").find(rest[0]) != std::string_view::npos) {
      result += text("&#{};", byte);
    } else {
      result += rest.substr(0, length);
    }
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

}  // namespace graft
