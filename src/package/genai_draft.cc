#include "package/genai_draft.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "package/checkpoint_configs.h"
#include "package/decoder_ports.h"
#include "package/genai_limits.h"
#include "package/name_pattern.h"

namespace graft {
namespace {

// For a model that sets no limit of its own, such as a purely recurrent one.
constexpr int64_t kDefaultContext = 4096;
// The one length at which GenAI's "phi3" computes the cache anew.
constexpr int64_t kPhi3Threshold = 4096;
// What transformers takes when a checkpoint does not say.
constexpr int64_t kDefaultTopK = 50;

bool has_only_convolution_states(const DecoderPorts& ports) {
  return ports.inputs.contains(role::kConvolutions) && !ports.inputs.contains(role::kRecurrences);
}

bool has_cache(const DecoderPorts& ports) {
  return std::ranges::any_of(ports.inputs,
                             [](const auto& entry) { return !entry.second[0].layer.empty(); });
}

// To GenAI a type is a way to call a model, and it refuses the names that it does not know.
// So the type follows from what the model needs, and never from its family.
const char* type_for(const DecoderPorts& ports, const CheckpointConfigs& configs) {
  const auto& positions = ports.input("position_ids");
  if (!positions.empty() && positions.front().rank() == 3) return "qwen3_5_text";
  if (has_only_convolution_states(ports)) return "lfm2";
  return configs.long_rotation_threshold() == kPhi3Threshold ? "phi3" : "decoder";
}

Json names_by_role(const DecoderPorts::ByRole& roles) {
  Json names = Json::object();
  for (const auto& [role, ports] : roles) {
    std::vector<LayerName> members;
    for (const DecoderPorts::Port& port : ports) members.push_back({port.layer, port.name});
    const auto pattern = pattern_of(members);
    if (!pattern)
      throw Error(text("no one pattern spells the names from {} to {}", quote(ports.front().name),
                       quote(ports.back().name)));
    names[role] = *pattern;
  }
  return names;
}

int64_t required_size(std::optional<int64_t> shown, std::optional<int64_t> configured,
                      const char* key) {
  if (shown > 0) return *shown;
  if (configured > 0) return *configured;
  throw Error(text("neither the graph nor {} gives {}", CheckpointConfigs::kModelFile, key));
}

std::optional<int64_t> query_heads_of(const Graph& graph) {
  for (const Node* node : graph.nodes())
    if (node->is(gqa::kOp) || node->is(mha::kOp) || node->is("Attention"))
      for (const char* key : {"num_heads", "q_num_heads"})
        if (const auto* heads = node->find<int64_t>(key)) return *heads;
  return std::nullopt;
}

// A position beyond a table of rotations is an error, whatever the config promises.
int64_t context_length_of(const Graph& graph, const CheckpointConfigs& configs) {
  std::optional<int64_t> length = configs.size(
      {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "n_ctx"});
  for (const Node* node : graph.nodes()) {
    const Value* table = node->is(gqa::kOp) ? node->input(gqa::kCos) : nullptr;
    if (!table || !table->initializer() || table->initializer()->shape().empty()) continue;
    const int64_t rows = table->initializer()->shape().front();
    length = std::min(length.value_or(rows), rows);
  }
  return length.value_or(kDefaultContext);
}

void describe_layers(const DecoderPorts& ports, Json& decoder) {
  std::set<std::string> layers;
  for (const auto& [role, members] : ports.inputs)
    for (const DecoderPorts::Port& port : members)
      if (!port.layer.empty()) layers.insert(port.layer);
  decoder["num_hidden_layers"] = layers.size();
  if (!has_only_convolution_states(ports)) return;
  const auto& states = ports.input(role::kConvolutions);
  for (size_t index = 0; index < layers.size(); ++index) {
    const std::string layer = std::to_string(index);
    if (!layers.contains(layer))
      throw Error(text(
          "beside convolutions GenAI needs a cache in each layer, and layer {} has none", layer));
    const bool convolves = std::ranges::count(states, layer, &DecoderPorts::Port::layer) > 0;
    decoder["layer_types"].push_back(convolves ? "conv" : "full_attention");
  }
  if (const auto width = states.front().size(-1)) decoder["conv_cache_size"] = *width;
}

void describe_heads(const Graph& graph, const DecoderPorts& ports, const CheckpointConfigs& configs,
                    Json& decoder) {
  const auto hidden = configs.size({"hidden_size", "n_embd", "d_model"});
  if (hidden) decoder["hidden_size"] = *hidden;
  if (!ports.inputs.contains(role::kKeys)) return;
  auto heads = query_heads_of(graph);
  if (heads <= 0) heads = configs.size({"num_attention_heads", "n_head", "n_heads"});
  if (heads) decoder["num_attention_heads"] = *heads;

  const DecoderPorts::Port& keys = ports.input(role::kKeys).front();
  const auto cached_heads = configs.size({"num_key_value_heads", "num_kv_heads"});
  decoder["num_key_value_heads"] =
      required_size(keys.size(1), cached_heads ? cached_heads : heads, "num_key_value_heads");
  auto head_size = configs.size({"head_dim"});
  if (!head_size && hidden && heads) head_size = *hidden / *heads;
  decoder["head_size"] = required_size(keys.size(-1), head_size, "head_dim");
}

void describe_tokens(const CheckpointConfigs& configs, int64_t vocabulary, Json& model) {
  const auto tokens = [&](const char* role) {
    std::vector<int64_t> ids = configs.tokens(role);
    std::erase_if(ids, [&](int64_t id) { return id >= vocabulary; });  // GenAI refuses them.
    return ids;
  };
  if (const auto starts = tokens("bos"); !starts.empty()) model["bos_token_id"] = starts.front();
  const std::vector<int64_t> ends = tokens("eos");
  if (!ends.empty()) model["eos_token_id"] = ends.size() == 1 ? Json(ends.front()) : Json(ends);

  // GenAI takes each pad token in a batch for padding, and chat prompts hold the end of a turn.
  std::vector<int64_t> pads = tokens("pad");
  std::ranges::copy(tokens("unk"), std::back_inserter(pads));
  std::ranges::copy(ends, std::back_inserter(pads));
  const auto apart =
      std::ranges::find_if(pads, [&](int64_t id) { return std::ranges::count(ends, id) == 0; });
  if (!pads.empty()) model["pad_token_id"] = apart == pads.end() ? pads.front() : *apart;
}

Json search_for(const CheckpointConfigs& configs, int64_t context, int64_t vocabulary) {
  Json search = {{"do_sample", configs.generation_setting("do_sample") == true},
                 {"max_length", context},
                 {"past_present_share_buffer", false}};
  for (const char* key : {"repetition_penalty", "temperature", "top_p"}) {
    const Json& given = configs.generation_setting(key);
    search[key] = given.is_number() ? given.get<double>() : 1.0;
  }
  const Json& top_k = configs.generation_setting("top_k");
  const int64_t most = top_k.is_number_integer() ? top_k.get<int64_t>() : kDefaultTopK;
  search["top_k"] = most > 0 ? std::min(most, vocabulary) : vocabulary;
  return search;
}

// Throws `Error` with the reason why there can be none.
Json config_for(const Component& component, const Graph& graph, const DecoderPorts& ports,
                const CheckpointConfigs& configs) {
  if (!ports.inputs.contains("input_ids"))
    throw Error(ports.inputs.contains("inputs_embeds")
                    ? "the decoder takes embeddings, and GenAI makes those only for the families "
                      "that it has a processor for"
                    : "the decoder has no input \"input_ids\"");
  if (!ports.outputs.contains("logits")) throw Error("the decoder has no output \"logits\"");
  if (!has_cache(ports))
    throw Error("the decoder has no cache, such as an input \"past_key_values.0.key\"");
  const int64_t vocabulary = required_size(ports.outputs.at("logits").front().size(-1),
                                           configs.size({"vocab_size"}), "vocab_size");
  const int64_t context = context_length_of(graph, configs);

  Json decoder = {
      {"filename", component.file},
      {"session_options", {{"log_id", "onnxruntime-genai"}, {"provider_options", Json::array()}}},
      {"inputs", names_by_role(ports.inputs)},
      {"outputs", names_by_role(ports.outputs)}};
  describe_heads(graph, ports, configs, decoder);
  describe_layers(ports, decoder);
  Json model = {
      {"type", type_for(ports, configs)}, {"vocab_size", vocabulary}, {"context_length", context}};
  describe_tokens(configs, vocabulary, model);
  model["decoder"] = std::move(decoder);
  return {{"model", model}, {"search", search_for(configs, context, vocabulary)}};
}

// Nobody misses the file beside a model that generates nothing.
bool is_said_to_generate(const Package& package) {
  return package.files().contains(CheckpointConfigs::kGenerationFile);
}

std::string none_because(std::string_view reason) {
  return text("no {} is written: {}", GenaiConfig::kFileName, reason);
}

}  // namespace

const Component* decoder_to_describe(const Package& package, std::vector<std::string>& warnings) {
  if (package.files().contains(GenaiConfig::kFileName) ||
      !package.files().contains(CheckpointConfigs::kModelFile))
    return nullptr;
  if (const Component* decoder = package.decoder(""); decoder && !package.is_encoder_decoder())
    return decoder;
  if (is_said_to_generate(package))
    warnings.push_back(none_because(
        package.is_encoder_decoder()
            ? "GenAI runs an encoder and a decoder only as its own model builder exports them"
            : text("GenAI needs one decoder, and the package has {}", join(package.names()))));
  return nullptr;
}

GenaiDraft draft_genai_config(const Package& package, const Component& decoder, const Model& model,
                              const InterfaceChanges& changes) {
  const DecoderPorts ports(model.graph(), changes);
  if (!has_cache(ports) && !is_said_to_generate(package)) return {};
  GenaiDraft draft;
  try {
    draft.config = std::make_unique<GenaiConfig>(
        package.root() / GenaiConfig::kFileName,
        config_for(decoder, model.graph(), ports, CheckpointConfigs(package)));
  } catch (const Error& error) {
    // The models are of use without it.
    return {nullptr, {none_because(error.what())}};
  }
  draft.warnings = draft.config->check_pad_token();
  for (const std::string& obstacle : genai_obstacles(ports))
    draft.warnings.push_back(
        text("ONNX Runtime GenAI cannot run this decoder, though ONNX Runtime can: {}", obstacle));
  return draft;
}

}  // namespace graft
