#include "surgeons/weights/settings.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"
#include "platform/file.h"
#include "recognition/nbits.h"

namespace graft::weights {
namespace {

// The largest that every kernel takes.
constexpr int64_t kLargestBlock = 256;

void check_bits(int64_t bits) {
  if (bits != 4 && bits != 8) throw UsageError(text("it must be 4 or 8, not {}", bits));
}

std::vector<std::pair<std::string, int>> read_bits_for(const std::string& source) {
  const Json table = parse_json(source);
  const auto is_number = [](const Json& bits) { return bits.is_number_integer(); };
  if (!table.is_object() || !std::all_of(table.begin(), table.end(), is_number))
    throw UsageError("it must map names to bits", R"(write such as {"*down_proj*": 8})");
  std::vector<std::pair<std::string, int>> entries;
  for (const auto& [pattern, bits] : table.items()) {
    check_bits(bits.get<int64_t>());
    entries.emplace_back(pattern, bits.get<int>());
  }
  return entries;
}

template <class T>
T option_or(const Rewriter& rewriter, const std::string& name, const T& fallback) {
  const T* given = rewriter.options().find<T>(name);
  return given ? *given : fallback;
}

template <class T, class Check>
std::function<void(const OptionValue&)> checked(Check check) {
  return [=](const OptionValue& value) { check(std::get<T>(value)); };
}

}  // namespace

Settings::Settings(const Rewriter& rewriter)
    : kernels(quantized_kernels_of(rewriter.provider())),
      provider(rewriter.provider()),
      bits(static_cast<int>(rewriter.options().get<int64_t>("bits"))),
      symmetric(option_or(rewriter, "symmetric", !kernels.zero_points)),
      mixed(option_or(rewriter, "mixed", kernels.any_format)),
      embeddings(option_or(rewriter, "embeddings", kernels.looks_up)),
      standard(option_or(rewriter, "standard", kernels.wants_standard)),
      accuracy_level(standard ? 0 : option_or(rewriter, "accuracy_level", kernels.accuracy_level)),
      rounds_expert_activations(!standard &&
                                option_or<int64_t>(rewriter, "accuracy_level", 0) == 4),
      exclude(option_or<std::vector<std::string>>(rewriter, "exclude", {})),
      bits_for(read_bits_for(option_or<std::string>(rewriter, "bits_for", "{}"))),
      calibrates(rewriter.options().get<bool>("calibrate")),
      calibration_data(option_or<std::string>(rewriter, "calibration_data", "")),
      calibration_tokens(rewriter.options().get<int64_t>("calibration_tokens")) {
  if (const auto* size = rewriter.options().find<int64_t>("block_size")) block_size = *size;
  if (const auto* size = rewriter.options().find<std::string>("max_size"))
    max_size = parse_bytes(*size);
  calibrates = calibrates || max_size || !calibration_data.empty();
}

Settings Settings::for_the_cpu() const {
  Settings copy = *this;
  copy.provider.clear();
  copy.kernels = quantized_kernels_of(copy.provider);
  copy.standard = false;
  copy.embeddings = true;
  copy.accuracy_level = copy.kernels.accuracy_level;
  return copy;
}

std::vector<OptionSpec> option_specs() {
  using enum OptionType;
  const auto check_block = [](int64_t size) {
    if (!nbits::is_block_size(size) || size > kLargestBlock)
      throw UsageError(text("it must be 16, 32, 64, 128 or 256, not {}", size));
  };
  const auto check_level = [](int64_t level) {
    if (level < 0 || level > 4) throw UsageError(text("it must be from 0 to 4, not {}", level));
  };
  const auto check_tokens = [](int64_t count) {
    if (count < 2) throw UsageError(text("it must be 2 or more, not {}", count));
  };
  return {
      {.name = "bits",
       .type = integer,
       .default_value = "4",
       .help = "4 or 8.",
       .validate = checked<int64_t>(check_bits)},
      {.name = "block_size",
       .type = integer,
       .help = "How many numbers share a scale: 16, 32, 64, 128 or 256. By default 32 or 64.",
       .validate = checked<int64_t>(check_block)},
      {"symmetric", boolean, "",
       "Leaves out the zero points. By default only if the provider takes none."},
      {.name = "accuracy_level",
       .type = integer,
       .help = "4 lets the kernel round activations to 8 bits, and 0 does not. By default the "
               "provider's fastest, and 0 for QMoE.",
       .validate = checked<int64_t>(check_level)},
      {"mixed", boolean, "",
       "Gives some weights more bits or larger blocks than the others. By default if the provider "
       "has the kernels."},
      {"embeddings", boolean, "",
       "Quantises embedding tables too. By default if the provider has the kernel."},
      {"standard", boolean, "",
       "Writes DequantizeLinear and MatMul in place of MatMulNBits. By default if the provider "
       "needs that."},
      {.name = "dynamic",
       .type = string,
       .default_value = "never",
       .help = "Whether 8-bit weights get one scale for each result, and are multiplied with "
               "activations that are rounded as the model runs. --precision int8 gives encoders.",
       .choices = {"never", "encoders", "always"}},
      {"exclude", strings, "",
       "Weights to leave as they are, by their names or their nodes' names. * stands for any "
       "text."},
      {.name = "bits_for",
       .type = json,
       .help = R"(Bits for some weights, named in the same way: {"*down_proj*": 8}.)",
       .validate = checked<std::string>(read_bits_for)},
      {"calibrate", boolean, "false", "Runs the model, and rounds so that errors cancel."},
      {.name = "calibration_data",
       .type = string,
       .help = "A text or .npz file to calibrate on. By default the model writes its own text.",
       .validate = checked<std::string>([](const std::string& path) { return File(path); })},
      {.name = "calibration_tokens",
       .type = integer,
       .default_value = "16384",
       .help = "How much text to calibrate on.",
       .validate = checked<int64_t>(check_tokens)},
      {.name = "max_size",
       .type = string,
       .help = "Calibrates, and chooses each weight's format so that the model is at most this "
               "large, such as 104MB.",
       .validate = checked<std::string>(parse_bytes)},
  };
}

}  // namespace graft::weights
