#pragma once

#include <string>
#include <string_view>

#include "graft/text.h"

namespace graft {

/// A piece of HTML. Text gets into one only through `html`, which escapes it.
class Markup {
 public:
  Markup() = default;
  /// For the program's own literals.
  static Markup trusted(std::string source) { return Markup(std::move(source)); }

  Markup& operator+=(const Markup& more) {
    source_ += more.source_;
    return *this;
  }
  const std::string& source() const { return source_; }

 private:
  explicit Markup(std::string source) : source_(std::move(source)) {}

  std::string source_;
};

/// Safe between tags and in a quoted attribute. Bytes that are not UTF-8 are spelled out.
std::string escaped(std::string_view text);

inline const std::string& escaped(const Markup& markup) { return markup.source(); }

template <class Number>
  requires std::is_arithmetic_v<Number>
Number escaped(Number number) {
  return number;
}

/// `fmt::format`, with every argument escaped that is not `Markup` already.
template <class... Args>
Markup html(fmt::format_string<decltype(escaped(std::declval<const Args&>()))...> format,
            const Args&... arguments) {
  return Markup::trusted(fmt::format(format, escaped(arguments)...));
}

}  // namespace graft
