#include "package/genai_config.h"

#include <algorithm>
#include <map>
#include <span>

#include "base/json.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "package/cache_sharing.h"
#include "package/genai_settings.h"
#include "package/graph_capture.h"
#include "package/name_pattern.h"
#include "platform/file.h"

namespace graft {
namespace {

using Port = InterfaceChanges::Port;
using Roles = std::map<std::string, std::string>;

constexpr const char* kShareKey = "past_present_share_buffer";
constexpr const char* kCountedLength = "current_sequence_length";
constexpr int kIndent = 4;

// What GenAI takes a decoder's role to be called when the config does not say.
const Roles& default_roles(const std::string& side) {
  static const std::map<std::string, Roles> roles = {
      {"inputs",
       {{"input_ids", "input_ids"},
        {"inputs_embeds", "inputs_embeds"},
        {"attention_mask", "attention_mask"},
        {"position_ids", "position_ids"},
        {"past_key_names", "past_key_values.%d.key"},
        {"past_value_names", "past_key_values.%d.value"}}},
      {"outputs",
       {{"logits", "logits"},
        {"present_key_names", "present.%d.key"},
        {"present_value_names", "present.%d.value"}}}};
  return roles.at(side);
}

// Null unless each key leads to a further object, and the last to any value.
template <class J>
J* at(J& root, std::initializer_list<std::string_view> keys) {
  J* value = &root;
  for (const std::string_view key : keys) {
    const auto found = value->find(std::string(key));
    if (found == value->end()) return nullptr;
    value = &*found;
  }
  return value;
}

// Checked once, so that everything below may rely on it.
void check_structure(const Json& root) {
  const auto expect = [](const Json* value, Json::value_t type, const std::string& place) {
    if (value && value->type() != type)
      throw Error(text("{} must be of type {}", place, Json(type).type_name()));
  };
  expect(&root, Json::value_t::object, "the config");
  for (const char* key : {"model", "search"}) expect(at(root, {key}), Json::value_t::object, key);
  expect(at(root, {"search", kShareKey}), Json::value_t::boolean, text("search.{}", kShareKey));
  expect(at(root, {"model", "decoder"}), Json::value_t::object, "model.decoder");
  if (const Json* length = at(root, {"search", "max_length"}); length && !length->is_number())
    throw Error("search.max_length must be of type number");
  if (!root.contains("model")) return;
  for (const auto& [name, section] : root["model"].items()) {
    const std::string place = "model." + printable(name);
    expect(at(section, {"filename"}), Json::value_t::string, place + ".filename");
    for (const char* key : {"inputs", "outputs", "session_options"})
      expect(at(section, {key}), Json::value_t::object, text("{}.{}", place, key));
    const Json* providers = at(section, {"session_options", "provider_options"});
    const std::string list = place + ".session_options.provider_options";
    expect(providers, Json::value_t::array, list);
    if (!providers) continue;
    for (const Json& entry : *providers) {
      expect(&entry, Json::value_t::object, "each entry of " + list);
      for (const Json& options : entry)
        expect(&options, Json::value_t::object, "each provider in " + list);
    }
  }
}

std::string file_of(const Json& section) {
  const Json* name = at(section, {"filename"});
  if (!name) return {};
  std::string file = name->get<std::string>();
  std::ranges::replace(file, '\\', '/');
  return std::filesystem::path(file).lexically_normal().generic_string();
}

Roles roles_of(const Json& section, const std::string& side, bool is_decoder) {
  Roles roles = is_decoder ? default_roles(side) : Roles();
  if (const Json* given = at(section, {side}))
    for (const auto& [role, name] : given->items())
      if (name.is_string()) roles[role] = name.get<std::string>();
  return roles;
}

void follow_side(Json& section, const std::string& side, bool is_decoder,
                 std::span<const Port> ports) {
  for (const auto& [role, pattern] : roles_of(section, side, is_decoder)) {
    std::vector<LayerName> members;
    bool was_used = false;
    for (const Port& port : ports) {
      const auto layer = port.is_new ? std::nullopt : layer_in(port.first_name, pattern);
      was_used = was_used || layer.has_value();
      if (layer && !port.name.empty()) members.push_back({*layer, port.name});
    }
    if (members.empty()) {
      if (was_used && section.contains(side)) section[side].erase(role);
      continue;
    }
    const auto keeps = [&pattern = pattern](const LayerName& member) {
      return layer_in(member.name, pattern) == member.layer;
    };
    if (std::ranges::all_of(members, keeps)) continue;
    const auto renamed = pattern_of(members);
    if (!renamed)
      throw Error(
          text("{} is {}, and after the surgery no one pattern spells those names, from {} "
               "to {}",
               role, quote(pattern), quote(members.front().name), quote(members.back().name)),
          "rename the caches of all layers alike");
    section[side][role] = *renamed;
  }
}

// The role of an input that AttentionMaskToSequenceLengths adds.
const char* length_role(const Json& decoder, const std::string& name) {
  if (name == "past_seq_len") return "past_sequence_length";
  if (name != "total_seq_len") return nullptr;
  const Json* slides = at(decoder, {"sliding_window", "slide_inputs"});
  const bool has_fixed_windows = decoder.contains("sliding_window") && (!slides || *slides == true);
  return has_fixed_windows ? "total_sequence_length" : kCountedLength;
}

// Chat prompts hold the token that ends a turn.
bool pads_with_end_token(const Json& model) {
  const Json* pad = at(model, {"pad_token_id"});
  const Json* ends = at(model, {"eos_token_id"});
  return pad && ends && std::find(ends->begin(), ends->end(), *pad) != ends->end();
}

void set_option(Json& options, std::string_view key, std::string_view value) {
  if (value.empty()) {
    options.erase(std::string(key));
  } else {
    options[std::string(key)] = value;
  }
}

// Those of the first provider that a model's section names, or null.
const GenaiSettings* settings_in(const Json& section) {
  const Json* providers = at(section, {"session_options", "provider_options"});
  if (!providers) return nullptr;
  for (const Json& entry : *providers)
    for (const auto& [name, options] : entry.items())
      for (const GenaiSettings& settings : all_genai_settings())
        if (equal_ignoring_case(name, settings.key)) return &settings;
  return nullptr;
}

// What the config already sets for the provider stays, unless it selects another device.
Json options_for(const GenaiSettings& target, const Json& providers) {
  Json options = Json::object();
  for (const Json& entry : providers)
    for (const auto& [name, given] : entry.items())
      if (equal_ignoring_case(name, target.key)) options = given;
  for (const GenaiSettings& other : all_genai_settings())
    if (other.provider == target.provider && other.device != target.device)
      for (const ProviderOption& option : other.options) set_option(options, option.key, "");
  for (const auto& [key, value] : target.options)
    if (!options.contains(std::string(key))) set_option(options, key, value);
  return options;
}

}  // namespace

GenaiConfig::GenaiConfig(std::filesystem::path path) : path_(std::move(path)) {
  const std::string source = File(path_).read_all();
  try {
    original_ = std::make_unique<Json>(parse_json(source));
    check_structure(*original_);
  } catch (const Error& error) {
    throw Error(text("{}: {}", path_.string(), error.what()), error.hint());
  }
  root_ = std::make_unique<Json>(*original_);
  was_capturable_ = is_capturable_ = shares_buffer();
}

GenaiConfig::GenaiConfig(std::filesystem::path path, const Json& draft)
    : path_(std::move(path)),
      root_(std::make_unique<Json>(draft)),
      was_capturable_(false),
      is_capturable_(false) {}

GenaiConfig::~GenaiConfig() = default;

bool GenaiConfig::shares_buffer() const {
  const Json* shares = at(std::as_const(*root_), {"search", kShareKey});
  return shares && shares->get<bool>();
}

std::string GenaiConfig::decoder_file() const {
  const Json* decoder = at(std::as_const(*root_), {"model", "decoder"});
  return decoder ? file_of(*decoder) : "";
}

bool GenaiConfig::is_for(std::string_view provider) const {
  const Json* providers =
      at(std::as_const(*root_), {"model", "decoder", "session_options", "provider_options"});
  for (const Json& entry : providers ? *providers : Json::array())
    for (const auto& [name, options] : entry.items())
      if (equal_ignoring_case(name, provider)) return true;
  return false;
}

std::vector<std::string> GenaiConfig::follow_interface(const std::string& file,
                                                       const InterfaceChanges& changes) {
  std::vector<std::string> warnings;
  if (!root_->contains("model")) return warnings;
  for (const auto& [name, section] : (*root_)["model"].items()) {
    if (file_of(section) != file) continue;
    const bool is_decoder = name == "decoder";
    try {
      follow_side(section, "inputs", is_decoder, changes.inputs());
      follow_side(section, "outputs", is_decoder, changes.outputs());
    } catch (const Error& error) {
      throw Error(text("{}: {}", path_.string(), error.what()), error.hint());
    }
    for (const Port& port : changes.inputs()) {
      if (!port.is_new || port.name.empty() || port.value->initializer()) continue;
      if (const char* role = is_decoder ? length_role(section, port.first_name) : nullptr) {
        section["inputs"][role] = port.name;
        if (std::string_view(role) == kCountedLength)
          std::ranges::move(check_pad_token(), std::back_inserter(warnings));
      } else {
        warnings.push_back(
            text("{} has no role for the new input {}", kFileName, quote(port.name)));
      }
    }
  }
  return warnings;
}

std::vector<std::string> GenaiConfig::check_pad_token() const {
  const Json* length = at(std::as_const(*root_), {"model", "decoder", "inputs", kCountedLength});
  if (!length || !length->is_string() || !pads_with_end_token(root_->at("model"))) return {};
  return {
      text("GenAI counts {} up to the first pad token, and here that also ends a turn; set "
           "pad_token_id in {} to a token that no prompt holds",
           quote(length->get<std::string>()), kFileName)};
}

void GenaiConfig::follow_caches(const Model& decoder, const GenaiSettings* target, bool may_start) {
  const Json* section = at(*root_, {"model", "decoder"});
  if (!section) return;
  const Roles roles = roles_of(*section, "inputs", true);
  const auto has_role = [&](const Value& input, const char* role) {
    return roles.contains(role) && layer_in(input.name, roles.at(role));
  };
  // Without recurrent states, GenAI gives each convolution two buffers whatever the setting.
  const bool shares_states = roles.contains("past_recurrent_names");
  std::optional<Cache> worst;
  bool has_bias = false;
  for (const Value* input : decoder.graph().inputs()) {
    if (has_role(*input, "past_key_names") || has_role(*input, "past_value_names")) {
      const Cache kind = kind_of_cache(*input);
      worst = std::max(worst.value_or(kind), kind);
      has_bias |= kind == Cache::shareable && input->uses()[0].node->input(gqa::kBias);
    } else if (shares_states &&
               (has_role(*input, "past_conv_names") || has_role(*input, "past_recurrent_names"))) {
      worst = std::max(worst.value_or(Cache::shareable), kind_of_state(*input));
    }
  }

  bool shares = shares_buffer() || (may_start && worst == Cache::shareable);
  if (worst == Cache::growing || (worst == Cache::shareable && target && !target->shares_cache))
    shares = false;
  if (shares != shares_buffer()) (*root_)["search"][kShareKey] = shares;
  // A captured graph is fed a mask of full length, and a bias would be built to that length.
  is_capturable_ = shares && !has_bias;
  if (const GenaiSettings* used = target ? target : settings_in(*section);
      is_capturable_ && used && used->captures_whole_graphs)
    is_capturable_ = can_capture_whole(decoder, used->provider);
  if (!is_capturable_) stop_capture();
}

void GenaiConfig::follow_windows(const Model& decoder, const GenaiSettings& target) {
  Json* section = at(*root_, {"model", "decoder"});
  Json* window = section ? at(*section, {"sliding_window"}) : nullptr;
  // With either of these, GenAI itself does the sliding.
  for (const char* key : {"slide_inputs", "slide_key_value_cache"})
    if (const Json* slides = window ? at(*window, {key}) : nullptr; !slides || *slides != false)
      return;
  const std::string pattern = roles_of(*section, "inputs", true).at("past_key_names");
  const auto drops_tokens = [&](const Use& use) {
    // TensorRT-RTX does so wherever there is a window.
    const Node& node = *use.node;
    return node.int_or("sliding_window_cache", 0) != 0 ||
           (target.provider == "trt-rtx" && node.int_or("local_window_size", -1) > 0);
  };
  const Json* listed = at(*window, {"layers"});
  Json layers = Json::array();
  for (const Value* input : decoder.graph().inputs())
    if (const auto layer = layer_in(input->name, pattern);
        layer && std::ranges::any_of(input->uses(), drops_tokens))
      layers.push_back(std::strtoll(layer->c_str(), nullptr, 10));
  if (layers.empty()) {
    section->erase("sliding_window");
  } else if (listed && layers.size() < listed->size()) {
    (*window)["layers"] = layers;
  }
}

void GenaiConfig::stop_capture() {
  Json* providers = at(*root_, {"model", "decoder", "session_options", "provider_options"});
  if (!providers) return;
  for (Json& entry : *providers)
    for (const auto& [name, options] : entry.items())
      for (const GenaiSettings& target : all_genai_settings())
        if (equal_ignoring_case(name, target.key))
          for (const CaptureOption& option : target.capture)
            if (options.contains(std::string(option.key)) || option.preferred.empty())
              set_option(options, option.key, option.off);
}

void GenaiConfig::set_provider(const GenaiSettings& target) {
  if (!root_->contains("model")) return;
  for (const auto& [name, section] : (*root_)["model"].items()) {
    const bool is_decoder = name == "decoder";
    // A model without options of its own takes the decoder's.
    if (!is_decoder && !section.contains("session_options")) continue;
    Json& providers = section["session_options"]["provider_options"];
    Json options = options_for(target, providers);
    for (const auto& [key, preferred, off] : target.capture) {
      const bool can_capture = is_decoder && is_capturable_;
      if (can_capture && was_capturable_ && options.contains(std::string(key))) continue;
      set_option(options, key, can_capture ? preferred : off);
    }
    providers = Json::array();
    if (!target.key.empty())
      providers.push_back(Json::object({{std::string(target.key), options}}));
  }

  if (target.longest_shared_cache == 0 || !shares_buffer()) return;
  const Json* length = at(*root_, {"search", "max_length"});
  if (!length) length = at(*root_, {"model", "context_length"});
  if (length && length->is_number() && *length > target.longest_shared_cache)
    (*root_)["search"]["max_length"] = target.longest_shared_cache;
}

std::vector<std::pair<std::string, std::string>> GenaiConfig::settings() const {
  std::vector<std::pair<std::string, std::string>> rows;
  const auto add = [&](const std::string& name, const Json* value) {
    if (value) rows.emplace_back(printable(name), dump_json(*value));
  };
  const Json& root = *root_;
  if (const Json* model = at(root, {"model"})) {
    for (const auto& [name, section] : model->items()) {
      add(name + ".provider_options", at(section, {"session_options", "provider_options"}));
      for (const std::string side : {"inputs", "outputs"})
        for (const auto& [role, pattern] : roles_of(section, side, false))
          add(text("{}.{}.{}", name, side, role), at(section, {side, role}));
    }
  }
  for (const char* key : {kShareKey, "max_length"}) add(key, at(root, {"search", key}));
  return rows;
}

std::optional<std::string> GenaiConfig::changed_text() const {
  if (original_ && *root_ == *original_) return std::nullopt;
  return dump_json(*root_, kIndent) + "\n";
}

}  // namespace graft
