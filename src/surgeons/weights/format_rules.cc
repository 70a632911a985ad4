#include "surgeons/weights/format_rules.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "graft/text.h"

namespace graft::weights {
namespace {

std::vector<std::string> words_in(const std::string& key, const Json& value) {
  if (!value.is_array() || !std::all_of(value.begin(), value.end(), std::mem_fn(&Json::is_string)))
    throw UsageError(text("{} must be a list of strings, not {}", key, dump_json(value)));
  return value.get<std::vector<std::string>>();
}

bool truth_in(const std::string& key, const Json& value) {
  if (!value.is_boolean())
    throw UsageError(text("{} must be true or false, not {}", key, dump_json(value)));
  return value.get<bool>();
}

int64_t number_in(const std::string& key, const Json& value, const Ints& valid) {
  if (!value.is_number_integer() || std::ranges::count(valid, value.get<int64_t>()) == 0)
    throw UsageError(text("{} must be one of {}, not {}", key, valid, dump_json(value)));
  return value.get<int64_t>();
}

FormatRule read_format_rule(const Json& entry) {
  FormatRule rule;
  FormatChoice& choice = rule.choice;
  for (const auto& [key, value] : entry.items()) {
    if (key == "is") {
      for (const std::string& name : words_in(key, value)) rule.places.add(place_called(name));
    } else if (key == "names") {
      rule.names = words_in(key, value);
    } else if (key == "required") {
      rule.is_required = truth_in(key, value);
    } else if (key == "quantize") {
      choice.quantize = truth_in(key, value);
    } else if (key == "bits") {
      choice.bits = static_cast<int>(number_in(key, value, {4, 8}));
    } else if (key == "block_size") {
      choice.block_size = number_in(key, value, {16, 32, 64, 128, 256});
    } else if (key == "symmetric") {
      choice.symmetric = truth_in(key, value);
    } else if (key == "calibrate") {
      choice.calibrate = truth_in(key, value);
    } else {
      throw UsageError(text("a rule has no key {}", quote(key)),
                       suggest(key, {"is", "names", "required", "quantize", "bits", "block_size",
                                     "symmetric", "calibrate"}));
    }
  }
  return rule;
}

}  // namespace

Settings FormatChoice::over(Settings settings) const {
  if (bits) settings.mixed = false;
  if (block_size) settings.block_size = block_size;
  settings.bits = bits.value_or(settings.bits);
  settings.symmetric = symmetric.value_or(settings.symmetric);
  settings.calibrates = calibrate.value_or(settings.calibrates);
  return settings;
}

std::vector<FormatRule> read_format_rules(const std::string& source) {
  const Json list = parse_json(source);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_object)))
    throw UsageError("it must be a list of rules",
                     R"(write such as [{"is": ["head"], "bits": 8}])");
  std::vector<FormatRule> rules;
  for (const Json& entry : list) rules.push_back(read_format_rule(entry));
  return rules;
}

FormatChoice choice_for(const std::vector<FormatRule>& rules, Places places, const Weight* weight) {
  FormatChoice chosen;
  const auto is_called = [&](const std::string& name) { return weight && weight->is_called(name); };
  const auto fill = [](auto& field, const auto& offered) {
    if (!field) field = offered;
  };
  for (const FormatRule& rule : rules) {
    if (!places.has_all(rule.places) ||
        (!rule.names.empty() && std::ranges::none_of(rule.names, is_called)))
      continue;
    fill(chosen.quantize, rule.choice.quantize);
    fill(chosen.bits, rule.choice.bits);
    fill(chosen.block_size, rule.choice.block_size);
    fill(chosen.symmetric, rule.choice.symmetric);
    fill(chosen.calibrate, rule.choice.calibrate);
  }
  return chosen;
}

}  // namespace graft::weights
