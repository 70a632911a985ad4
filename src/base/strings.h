#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace graft {

std::string lowercase(std::string_view text);
bool equal_ignoring_case(std::string_view a, std::string_view b);
std::string_view trimmed(std::string_view text);
std::string join(const std::vector<std::string>& items, std::string_view separator = ", ");

/// Splits at the commas that are outside brackets and quotes, and trims the pieces.
std::vector<std::string_view> split_list(std::string_view text);

/// A hint for a misspelt `name`: the nearest of `valid` if one is close, and all of them.
std::string suggest(std::string_view name, const std::vector<std::string>& valid);

/// `text` with its control characters escaped, for a terminal.
std::string printable(std::string_view text);

/// Such as "2.47 GB".
std::string format_bytes(uint64_t count);
/// Reads a size such as "104MB", "1.5 GiB" or "2048". Throws `UsageError`.
uint64_t parse_bytes(std::string_view size);

/// Whether `name` is `pattern`, in which each `*` stands for any text.
bool matches_wildcards(std::string_view pattern, std::string_view name);

}  // namespace graft
