#include "package/genai_tokenizer.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "graft/text.h"
#include "package/checkpoint_configs.h"
#include "platform/file.h"

namespace graft {
namespace {

constexpr const char* kClassKey = "tokenizer_class";

// The classes that GenAI 0.18 has, some with habits of their own. It refuses all others.
constexpr auto kFamilyClasses = std::to_array<std::string_view>(
    {"BaichuanTokenizer", "ChatGLMTokenizer", "CLIPTokenizer", "CodeGenTokenizer",
     "CodeLlamaTokenizer", "DebertaV2Tokenizer", "GemmaTokenizer", "GPT2Tokenizer",
     "GPTNeoXTokenizer", "InternLM2Tokenizer", "LlamaTokenizer", "MarianTokenizer", "Phi3Tokenizer",
     "Qwen2Tokenizer", "T5Tokenizer", "WhisperTokenizer", "XLMRobertaTokenizer"});

// GenAI takes the classes of no family for byte-pair encoding.
bool genai_loads(std::string_view name, const std::filesystem::path& vocabulary) {
  if (name.ends_with("Fast")) name.remove_suffix(std::string_view("Fast").size());
  if (name == "TokenizersBackend" || name == "PreTrainedTokenizer")
    return File(vocabulary).read_all().find("\"merges\"") != std::string::npos;
  return std::ranges::count(kFamilyClasses, name) > 0;
}

}  // namespace

// Without a class, GenAI goes by `tokenizer.json` and transformers by `config.json`.
// The class of some other family would load too, and split text differently.
TokenizerRepair repair_tokenizer(const Package& package) {
  const char* settings_file = CheckpointConfigs::kTokenizerFile;
  const char* vocabulary_file = CheckpointConfigs::kVocabularyFile;
  const bool has_settings = package.files().contains(settings_file);
  if (!package.files().contains(vocabulary_file)) {
    if (!has_settings) return {};
    return {std::nullopt,
            {text("GenAI's tokenizer needs {}, which the package lacks; transformers writes it "
                  "when it saves a tokenizer",
                  vocabulary_file)}};
  }
  if (!has_settings) return {"{}\n", {}};

  std::optional<Json> settings = try_parse_json(File(package.root() / settings_file).read_all());
  if (!settings || !settings->contains(kClassKey)) return {};
  const Json& name = settings->at(kClassKey);
  if (name.is_string() && genai_loads(name.get<std::string>(), package.root() / vocabulary_file))
    return {};
  settings->erase(kClassKey);
  return {dump_json(*settings, 2) + "\n", {}};
}

}  // namespace graft
