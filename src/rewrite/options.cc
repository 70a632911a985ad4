#include "graft/options.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"

namespace graft {
namespace {

// Bare text is read as the JSON that it would be with quotes.
nlohmann::json read_scalar(std::string_view written, bool wants_text) {
  const nlohmann::json parsed =
      nlohmann::json::parse(wants_text ? std::string(written) : lowercase(written), nullptr, false);
  return parsed.is_discarded() || (wants_text && !parsed.is_string()) ? nlohmann::json(written)
                                                                      : parsed;
}

std::vector<nlohmann::json> read_list(std::string_view written, bool wants_text) {
  if (written.starts_with('[') && written.ends_with(']'))
    written = written.substr(1, written.size() - 2);
  std::vector<nlohmann::json> items;
  for (const std::string_view item : split_list(written))
    items.push_back(read_scalar(item, wants_text));
  return items;
}

DType read_dtype(const std::string& name) {
  if (const auto dtype = parse_dtype(name)) return *dtype;
  throw UsageError(text("{} is not an ONNX type", quote(name)),
                   suggest(name, {"FLOAT", "FLOAT16", "BFLOAT16", "DOUBLE"}));
}

std::string read_choice(const OptionSpec& spec, const std::string& word) {
  if (spec.choices.empty()) return word;
  for (const std::string& choice : spec.choices)
    if (equal_ignoring_case(choice, word)) return choice;
  throw UsageError(text("{} is not a permitted value", quote(word)), suggest(word, spec.choices));
}

OptionValue read_value(const OptionSpec& spec, std::string_view written) {
  const auto expect = [&](bool fits) {
    if (!fits) throw UsageError(text("{} is not of type {}", quote(written), spec.type));
  };
  const auto integer = [&](const nlohmann::json& item) {
    expect(item.is_number_integer() &&
           !(item.is_number_unsigned() && item.get<uint64_t>() > INT64_MAX));
    return item.get<int64_t>();
  };
  const auto each = [&](bool wants_text, auto convert) {
    std::vector<decltype(convert(nlohmann::json()))> items;
    for (const nlohmann::json& item : read_list(written, wants_text))
      items.push_back(convert(item));
    return items;
  };
  const nlohmann::json scalar = read_scalar(written, spec.type == OptionType::string);
  switch (spec.type) {
    case OptionType::boolean:
      expect(scalar.is_boolean());
      return scalar.get<bool>();
    case OptionType::integer:
      return integer(scalar);
    case OptionType::real:
      expect(scalar.is_number());
      return scalar.get<double>();
    case OptionType::string:
      return read_choice(spec, scalar.get<std::string>());
    case OptionType::integers:
      return each(false, integer);
    case OptionType::strings:
      return each(true, [](const nlohmann::json& item) { return item.get<std::string>(); });
    case OptionType::dtypes:
      return each(true,
                  [](const nlohmann::json& item) { return read_dtype(item.get<std::string>()); });
    case OptionType::json:
      break;
  }
  expect(nlohmann::json::accept(written));
  return std::string(written);
}

}  // namespace

Options::Options(std::string_view surgeon, const std::vector<OptionSpec>& specs,
                 const OptionTexts& given) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const OptionSpec& spec : specs) names.push_back(spec.name);
  for (const auto& [name, written] : given)
    if (std::ranges::find(names, name) == names.end())
      throw UsageError(text("{} has no option {}", surgeon, quote(name)),
                       specs.empty() ? "it takes no options" : suggest(name, names));

  for (const OptionSpec& spec : specs) {
    const auto found = given.find(spec.name);
    const bool is_set = found != given.end() && trimmed(found->second) != "null";
    if (!is_set && spec.required)
      throw UsageError(text("{} needs the option {}", surgeon, spec.name), spec.help);
    OptionValue& value = values_[spec.name];
    if (!is_set && spec.default_value.empty()) continue;
    try {
      value = read_value(spec, trimmed(is_set ? found->second : spec.default_value));
      if (spec.validate) spec.validate(value);
    } catch (const UsageError& error) {
      throw UsageError(text("option {} of {}: {}", spec.name, surgeon, error.what()), error.hint());
    }
  }
}

std::string to_string(OptionType type) {
  constexpr std::array kNames = {"boolean",          "integer",         "number",         "string",
                                 "list of integers", "list of strings", "list of dtypes", "JSON"};
  return kNames.at(static_cast<size_t>(type));
}

}  // namespace graft
