#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace graft {

/// In double quotes, with control characters escaped: names in a model are arbitrary bytes.
std::string quote(std::string_view name);

std::string to_string(const std::vector<int64_t>& numbers);

namespace detail {

template <class T>
decltype(auto) shown(const T& argument) {
  if constexpr (std::is_convertible_v<const T&, std::string_view>) {
    return std::string_view(argument);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return T(argument);
  } else {
    return to_string(argument);
  }
}

}  // namespace detail

template <class... Args>
using Format = fmt::format_string<decltype(detail::shown(std::declval<const Args&>()))...>;

/// `fmt::format` that also takes whatever has a `to_string`, such as types and dimensions.
template <class... Args>
std::string text(Format<Args...> format, const Args&... arguments) {
  return fmt::format(format, detail::shown(arguments)...);
}

}  // namespace graft
