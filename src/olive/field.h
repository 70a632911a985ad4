#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json_fwd.h"

namespace graft {

/// A value with its place in a config, for messages. Keys are found in any letter case.
/// Whatever reads a value of the wrong kind throws `Error`.
class Field {
 public:
  Field(const Json& value, std::string place) : value_(&value), place_(std::move(place)) {}

  const Json& json() const { return *value_; }
  std::string place() const { return place_.empty() ? "the config" : place_; }

  [[noreturn]] void refuse(std::string_view problem, const std::string& hint = {}) const;
  /// For a valid value that graft has no way to act on.
  [[noreturn]] void cannot_honor(const std::string& hint) const;

  std::vector<std::pair<std::string, Field>> members() const;
  std::vector<Field> items() const;
  /// The items of a list, or else the value itself.
  std::vector<Field> one_or_more() const;
  std::optional<Field> find(std::string_view key) const;
  /// Olive takes a setting beside `type` or inside `config`, and the outer one wins.
  std::optional<Field> setting(std::string_view key) const;

  std::string string() const;
  std::vector<std::string> strings() const;
  /// One of `valid`, in lower case.
  std::string choice(const std::vector<std::string>& valid) const;
  bool boolean() const;
  uint64_t count() const;
  double number() const;

 private:
  Json unquoted() const;
  void expect(bool holds, std::string_view kind) const;

  const Json* value_;
  std::string place_;
};

/// The settings of a pass, each of which has to be accounted for.
class PassSettings {
 public:
  using Keys = std::initializer_list<std::string_view>;

  explicit PassSettings(const Field& pass);

  const Field& pass() const { return pass_; }
  /// The members of `object` outrank the settings so far.
  void override_with(const Field& object);

  /// The setting that has one of these names.
  std::optional<Field> take(Keys names);
  bool boolean(Keys names, bool otherwise);
  std::vector<std::string> strings(Keys names);
  /// Of two with one name, the first counts.
  std::vector<std::pair<std::string, Field>> take_all() { return std::exchange(left_, {}); }
  /// For settings that do not bear on the result.
  void skip(Keys keys);
  /// For switches that graft can honour only when they are off.
  void require_off(Keys keys, const std::string& hint);
  /// Refuses whatever was neither taken nor skipped.
  void finish() const;

 private:
  Field pass_;
  std::vector<std::pair<std::string, Field>> left_;
  std::vector<std::string> known_;
};

}  // namespace graft
