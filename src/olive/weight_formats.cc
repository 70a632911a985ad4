#include "olive/weight_formats.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "graft/text.h"

namespace graft {
namespace {

int64_t number_among(const std::optional<Field>& field, int64_t otherwise, const Ints& valid) {
  if (!field) return otherwise;
  const auto found = std::ranges::find(valid, field->number(),
                                       [](int64_t each) { return static_cast<double>(each); });
  if (found == valid.end()) field->cannot_honor(text("graft takes one of {}", valid));
  return *found;
}

Json json_of(const WeightRule& rule) {
  Json entry = Json::object();
  if (!rule.places.empty()) entry["is"] = rule.places;
  if (!rule.names.empty()) entry["names"] = rule.names;
  if (rule.is_required) entry["required"] = true;
  const auto set = [&](const char* key, const auto& value) {
    if (value) entry[key] = *value;
  };
  set("quantize", rule.format.quantize);
  set("bits", rule.format.bits);
  set("block_size", rule.format.block_size);
  set("symmetric", rule.format.symmetric);
  set("calibrate", rule.format.calibrate);
  return entry;
}

}  // namespace

WeightRule::Format WeightRule::Format::over(const Format& other) const {
  const auto either = [](const auto& own, const auto& offered) { return own ? own : offered; };
  return {either(bits, other.bits), either(block_size, other.block_size),
          either(symmetric, other.symmetric), either(calibrate, other.calibrate),
          either(quantize, other.quantize)};
}

int64_t read_bits(const std::optional<Field>& field, int64_t otherwise) {
  return number_among(field, otherwise, {4, 8});
}

int64_t read_block_size(const std::optional<Field>& field, int64_t otherwise) {
  return number_among(field, otherwise, {16, 32, 64, 128, 256});
}

int64_t read_accuracy_level(const std::optional<Field>& field, int64_t otherwise) {
  return number_among(field, otherwise, {0, 1, 2, 3, 4});
}

WeightRule rule_for_module(const std::string& name, const WeightRule::Format& format) {
  const std::string last = name.substr(name.rfind('.') + 1);
  if (last == "lm_head" || last == "embed_out") return {{"head"}, format};
  if (last == "embed_tokens" || last == "embed_in" || last == "wte" || last == "word_embeddings")
    return {{"embedding"}, format};
  // Exporters put their own prefixes before the layers.
  const size_t layers = name.find("layers.");
  const std::string module = "*" + name.substr(layers == std::string::npos ? 0 : layers);
  WeightRule rule = {{"inner"}, format, {module + ".weight*"}, true};
  // An exporter may split what the checkpoint or the builder keeps in one matrix.
  const auto add_parts = [&](std::string_view whole, std::initializer_list<const char*> parts) {
    if (last != whole) return;
    for (const char* part : parts)
      rule.names.push_back(
          text("{}{}.weight*", module.substr(0, module.size() - last.size()), part));
  };
  add_parts("qkv_proj", {"q_proj", "k_proj", "v_proj"});
  add_parts("gate_up_proj", {"gate_proj", "up_proj"});
  return rule;
}

// The model builder says "/model/layers.3/attn/o_proj/MatMul", and Mobius
// "model/layers.3/self_attn/o_proj/MatMul_node_22".
WeightRule rule_for_node(const std::string& name, const WeightRule::Format& format) {
  std::string module = name.substr(0, name.rfind('/'));
  module.erase(0, module.find_first_not_of('/'));
  std::ranges::replace(module, '/', '.');
  if (const size_t at = module.find(".attn."); at != std::string::npos) module.insert(at + 1, "*");
  return rule_for_module(module, format);
}

Action quantizer_of(std::vector<WeightRule> rules, OptionTexts options, const std::string& place,
                    Share share) {
  const bool embeds = std::ranges::any_of(rules, [](const WeightRule& rule) {
    return (rule.places.empty() || rule.is_for("embedding")) && rule.format.quantize == true;
  });
  rules.push_back({{}, kKeepFloats});
  Json list = Json::array();
  for (const WeightRule& rule : rules) list.push_back(json_of(rule));
  options["formats"] = dump_json(list);
  options["embeddings"] = embeds ? "true" : "false";
  options["mixed"] = "false";
  options.try_emplace("standard", "false");
  return {Action::Kind::quantize, place, std::move(options), share};
}

bool WeightFormats::has_taken(std::string_view place) const {
  return std::ranges::count(taken_, place) > 0;
}

void WeightFormats::take(const std::string& place, const WeightRule::Format& format,
                         const std::vector<WeightRule>& exceptions) {
  if (has_taken(place)) return;
  taken_.push_back(place);
  std::ranges::copy_if(exceptions, std::back_inserter(rules_),
                       [&](const WeightRule& rule) { return rule.is_for(place); });
  rules_.push_back({{place}, format.over({.quantize = true})});
}

std::vector<Action> WeightFormats::quantizers(const std::string& place) const {
  if (rules_.empty()) return {};
  std::vector<Action> actions = {quantizer_of(rules_, options, place, Share::main)};
  if (!has_taken("embedding")) return actions;
  // A multimodal model keeps the table of its tokens in a component of its own.
  std::vector<WeightRule> table;
  for (const WeightRule& rule : rules_)
    if (rule.places == std::vector<std::string>{"embedding"})
      table.push_back({rule.places, rule.format});
  actions.push_back(quantizer_of(table, {}, place, Share::embedding));
  return actions;
}

}  // namespace graft
