#include "graft/options.h"

#include <algorithm>
#include <array>

#include "base/json_text.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"

namespace graft {
namespace {

// Bare text is read as the JSON that it would be with quotes.
JsonScalar read_scalar(std::string_view written, bool wants_text) {
  std::optional<JsonScalar> parsed =
      parse_json_scalar(wants_text ? std::string(written) : lowercase(written));
  if (!parsed || (wants_text && !std::holds_alternative<std::string>(*parsed)))
    return std::string(written);
  return std::move(*parsed);
}

std::vector<JsonScalar> read_list(std::string_view written, bool wants_text) {
  if (written.starts_with('[') && written.ends_with(']'))
    written = written.substr(1, written.size() - 2);
  std::vector<JsonScalar> items;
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
  const auto integer = [&](const JsonScalar& item) {
    expect(std::holds_alternative<int64_t>(item));
    return std::get<int64_t>(item);
  };
  const auto word = [](const JsonScalar& item) { return std::get<std::string>(item); };
  const auto each = [&](bool wants_text, auto convert) {
    std::vector<decltype(convert(JsonScalar()))> items;
    for (const JsonScalar& item : read_list(written, wants_text)) items.push_back(convert(item));
    return items;
  };
  const JsonScalar scalar = read_scalar(written, spec.type == OptionType::string);
  switch (spec.type) {
    case OptionType::boolean:
      expect(std::holds_alternative<bool>(scalar));
      return std::get<bool>(scalar);
    case OptionType::integer:
      return integer(scalar);
    case OptionType::real:
      if (const double* real = std::get_if<double>(&scalar)) return *real;
      return static_cast<double>(integer(scalar));
    case OptionType::string:
      return read_choice(spec, word(scalar));
    case OptionType::integers:
      return each(false, integer);
    case OptionType::strings:
      return each(true, word);
    case OptionType::dtypes:
      return each(true, [&](const JsonScalar& item) { return read_dtype(word(item)); });
    case OptionType::json:
      break;
  }
  expect(is_json(written));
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
