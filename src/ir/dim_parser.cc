#include <cctype>
#include <charconv>

#include "base/strings.h"
#include "ir/symbolic.h"

namespace graft {
namespace {

// These bound both the recursion and the number of terms that a product can expand to.
constexpr size_t kLongestExpression = 256;
constexpr size_t kMostTerms = 16;

class DimParser {
 public:
  explicit DimParser(std::string_view expression) : rest_(expression) {}

  std::optional<Dim> whole() {
    std::optional<Dim> result = sum();
    return trimmed(rest_).empty() ? result : std::nullopt;
  }

 private:
  bool take(std::string_view token) {
    rest_ = trimmed(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  std::optional<Dim> sum() {
    std::optional<Dim> left = term();
    while (left) {
      const bool adds = take("+");
      if (!adds && !take("-")) break;
      const std::optional<Dim> right = term();
      if (!right) return std::nullopt;
      left = adds ? *left + *right : *left - *right;
    }
    return left;
  }

  std::optional<Dim> term() {
    std::optional<Dim> left = atom();
    while (left) {
      const bool multiplies = take("*");
      if (!multiplies && !take("//")) break;
      const std::optional<Dim> right = atom();
      if (!right || (!multiplies && !(right->value() > 0))) return std::nullopt;
      left = multiplies ? *left * *right : floor_div(*left, *right);
      if (Polynomial::terms(*left).size() > kMostTerms) return std::nullopt;
    }
    return left;
  }

  std::optional<Dim> atom() {
    if (take("(")) {
      std::optional<Dim> inner = sum();
      return take(")") ? inner : std::nullopt;
    }
    size_t length = 0;
    while (length < rest_.size() &&
           (std::isalnum(static_cast<unsigned char>(rest_[length])) || rest_[length] == '_'))
      ++length;
    if (length == 0) return std::nullopt;
    const std::string_view word = rest_.substr(0, length);
    rest_.remove_prefix(length);
    if (!std::isdigit(static_cast<unsigned char>(word[0]))) return Dim::named(word);
    int64_t number = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
    if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
    return number;
  }

  std::string_view rest_;
};

}  // namespace

std::optional<Dim> parse_dim(std::string_view expression) {
  if (expression.size() > kLongestExpression) return std::nullopt;
  return DimParser(expression).whole();
}

}  // namespace graft
