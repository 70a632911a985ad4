#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "graft/tensor.h"

namespace graft {

enum class OptionType : uint8_t {
  boolean,
  integer,
  real,
  string,
  integers,
  strings,
  dtypes,
  /// Any JSON value, handed to the surgeon as text.
  json,
};

/// The first alternative is "null": an option that is not set.
using OptionValue = std::variant<std::monostate, bool, int64_t, double, std::string, Ints,
                                 std::vector<std::string>, std::vector<DType>>;

/// One option of a surgeon. It drives the command line, configs, `graft list` and the reference.
struct OptionSpec {
  std::string name;
  OptionType type;
  /// As it would be written. Empty means null.
  std::string default_value;
  std::string help;
  /// For a string: the permitted values, if limited.
  std::vector<std::string> choices = {};
  bool required = false;
  /// Further checks on a value that is not null. It throws `UsageError`.
  std::function<void(const OptionValue&)> validate = {};
};

/// Option values as the user wrote them: JSON, or bare text such as `right` or `[FLOAT16,FLOAT]`.
using OptionTexts = std::map<std::string, std::string>;

/// The checked options of one run of a surgeon.
class Options {
 public:
  /// Throws `UsageError` for an unknown, missing or ill-typed option.
  Options(std::string_view surgeon, const std::vector<OptionSpec>& specs, const OptionTexts& given);

  /// Null if the option is null.
  template <class T>
  const T* find(const std::string& name) const {
    return std::get_if<T>(&values_.at(name));
  }
  template <class T>
  const T& get(const std::string& name) const {
    return std::get<T>(values_.at(name));
  }

 private:
  std::map<std::string, OptionValue> values_;
};

std::string to_string(OptionType type);

/// A surgeon by name, with its options as they were written.
struct SurgeonRequest {
  std::string name;
  OptionTexts options = {};
};

}  // namespace graft
