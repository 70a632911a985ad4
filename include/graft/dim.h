#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace graft {

struct Term;

/// The answer to a proof. Only `yes` permits a rewrite.
enum class Truth : uint8_t { no, yes, unknown };

/// A symbolic integer: a polynomial in canonical form, so that `P + S` equals `S + P`.
class Dim {
 public:
  Dim(int64_t value = 0) : offset_(value) {}  // NOLINT(google-explicit-constructor)

  /// A size that is known by name only. Sizes are never negative.
  static Dim named(std::string_view name);

  /// A size that a model leaves blank. It is never proved equal to anything.
  static Dim blank();

  /// The number, if no symbol is involved.
  std::optional<int64_t> value() const {
    return terms_ ? std::nullopt : std::optional<int64_t>(offset_);
  }

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);

  /// Whether both are spelled the same. Use `equal` to ask about run-time values.
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  friend struct Polynomial;

  int64_t offset_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

using Shape = std::vector<Dim>;

/// Whether two sizes are the same for every input.
Truth equal(const Dim& a, const Dim& b);

std::string to_string(const Dim& dim);
std::string to_string(const Shape& shape);

}  // namespace graft
