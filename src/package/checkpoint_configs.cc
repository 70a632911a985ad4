#include "package/checkpoint_configs.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/json.h"
#include "graft/error.h"
#include "graft/text.h"
#include "platform/file.h"

namespace graft {
namespace {

const Json& member(const Json& object, const std::string& key) {
  static const Json absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

// GenAI holds every size and id in 32 bits.
std::optional<int64_t> small_natural(const Json& value) {
  if (!value.is_number_unsigned() || value > std::numeric_limits<int32_t>::max())
    return std::nullopt;
  return value.get<int64_t>();
}

// The place after the character at `start`, or after the whole string if one starts there.
size_t after_item(std::string_view source, size_t start) {
  if (source[start] != '"') return start + 1;
  size_t end = start + 1;
  while (end < source.size() && source[end] != '"') end += source[end] == '\\' ? 2 : 1;
  return std::min(end + 1, source.size());
}

// Python writes these numbers, which JSON lacks. Mamba's config has one.
std::string without_infinities(std::string source) {
  for (size_t at = 0; at < source.size(); at = after_item(source, at))
    for (const std::string_view word : {"-Infinity", "Infinity", "NaN"})
      if (source.compare(at, word.size(), word) == 0) source.replace(at, word.size(), "null");
  return source;
}

Json read_object(const Package& package, const std::string& file) {
  if (!package.files().contains(file)) return Json::object();
  const std::filesystem::path path = package.root() / file;
  const std::string source = without_infinities(File(path).read_all());
  try {
    Json object = parse_plain_json(source);
    if (!object.is_object()) throw Error("it must be an object");
    return object;
  } catch (const Error& error) {
    throw Error(text("{}: {}", path.string(), error.what()));
  }
}

// Only this list is parsed, as the vocabulary beside it is a thousand times as long.
Json added_tokens_in(std::string_view tokenizer) {
  const size_t start = tokenizer.find('[', tokenizer.find("\"added_tokens\""));
  size_t end = start;
  while (end < tokenizer.size() && tokenizer[end] != ']') end = after_item(tokenizer, end);
  if (end >= tokenizer.size()) return Json::array();
  return try_parse_json(tokenizer.substr(start, end + 1 - start)).value_or(Json::array());
}

std::map<std::string, int64_t> special_tokens_of(const Package& package, const Json& settings) {
  std::map<std::string, int64_t> ids;
  const auto add = [&](const Json& token, std::optional<int64_t> id) {
    if (const Json& content = member(token, "content"); content.is_string() && id)
      ids.try_emplace(content.get<std::string>(), *id);
  };
  if (package.files().contains(CheckpointConfigs::kVocabularyFile))
    for (const Json& token :
         added_tokens_in(File(package.root() / CheckpointConfigs::kVocabularyFile).read_all()))
      add(token, small_natural(member(token, "id")));
  for (const auto& [id, token] : member(settings, "added_tokens_decoder").items())
    add(token, small_natural(try_parse_json(id).value_or(Json())));
  return ids;
}

}  // namespace

struct CheckpointConfigs::Files {
  explicit Files(const Package& package)
      : model(read_object(package, kModelFile)),
        text(member(model, "text_config").is_object() ? member(model, "text_config") : model),
        generation(read_object(package, kGenerationFile)),
        tokenizer(read_object(package, kTokenizerFile)),
        special_tokens(special_tokens_of(package, tokenizer)) {}

  Json model;
  /// The part of `model` for the text decoder, which may be all of it.
  Json text;
  Json generation;
  Json tokenizer;
  std::map<std::string, int64_t> special_tokens;
};

CheckpointConfigs::CheckpointConfigs(const Package& package)
    : files_(std::make_shared<const Files>(package)) {}

std::optional<int64_t> CheckpointConfigs::size(std::initializer_list<const char*> keys) const {
  for (const Json* config : {&files_->text, &files_->model})
    for (const char* key : keys)
      if (const auto found = small_natural(member(*config, key)); found > 0) return found;
  return std::nullopt;
}

const Json& CheckpointConfigs::generation_setting(const char* key) const {
  // Older checkpoints have no file of their own for these.
  return member(files_->generation.empty() ? files_->model : files_->generation, key);
}

std::optional<int64_t> CheckpointConfigs::long_rotation_threshold() const {
  constexpr const char* kThreshold = "original_max_position_embeddings";
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    const Json& rotation = member(files_->text, key);
    if (!rotation.contains("long_factor")) continue;
    const auto threshold = small_natural(member(rotation, kThreshold));
    return threshold ? threshold : size({kThreshold});
  }
  return std::nullopt;
}

std::vector<int64_t> CheckpointConfigs::tokens(const std::string& role) const {
  std::vector<int64_t> ids;
  const auto add = [&](std::optional<int64_t> id) {
    if (id && std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  };
  // A lone number iterates as a list of one.
  for (const Json* config : {&files_->generation, &files_->model, &files_->text})
    for (const Json& id : member(*config, role + "_token_id")) add(small_natural(id));
  const Json& token = member(files_->tokenizer, role + "_token");
  if (const Json& content = token.is_object() ? member(token, "content") : token;
      content.is_string())
    if (const auto found = files_->special_tokens.find(content.get<std::string>());
        found != files_->special_tokens.end())
      add(found->second);
  return ids;
}

}  // namespace graft
