#include <algorithm>

#include "base/json.h"
#include "base/json_text.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ops/quantized_kernels.h"
#include "pipeline/profiles.h"

namespace graft {
namespace {

SurgeonRequest read_precision(const std::string& precision) {
  const std::vector<std::string> known = {"int4", "int8", "fp16", "bf16", "fp32"};
  std::vector<SurgeonRequest> list = parse_surgeon_list(precision);
  if (list.size() != 1 || std::ranges::count(known, lowercase(list[0].name)) == 0)
    throw UsageError(text("there is no precision {}", quote(precision)),
                     suggest(lowercase(precision), known));
  return {lowercase(list[0].name), std::move(list[0].options)};
}

// The activations of a quantised model get a type in which the target fuses attention.
std::optional<SurgeonRequest> activations_for(const Target& target) {
  if (target.provider == "cpu")
    return SurgeonRequest{"ConvertPrecision", {{"to", "fp32"}, {"from", "[FLOAT16,BFLOAT16]"}}};
  if (target.provider == "cuda" || target.provider == "trt-rtx")
    return SurgeonRequest{"ConvertPrecision", {{"to", "fp16"}, {"from", "[FLOAT]"}}};
  if (target.provider == "dml") return SurgeonRequest{"ConvertPrecision", {{"to", "fp16"}}};
  return std::nullopt;
}

// Whether an option is given that means something only for weights in blocks.
bool asks_for_blocks(const OptionTexts& given) {
  return std::ranges::any_of(given, [](const auto& option) {
    const std::string& name = option.first;
    return name != "bits" && name != "bits_for" && name != "embeddings" && name != "exclude";
  });
}

}  // namespace

std::vector<SurgeonRequest> requests_for_precision(const ApplyOptions& options,
                                                   const Target* target,
                                                   const std::vector<std::string>& feeds) {
  const bool calibrates =
      options.calibrate || !options.calibration_data.empty() || !options.max_size.empty();
  SurgeonRequest asked =
      options.precision.empty() ? SurgeonRequest() : read_precision(options.precision);
  const bool quantizes = asked.name.starts_with("int");
  if (calibrates && !quantizes)
    throw UsageError("--calibrate, --calibration_data and --max_size are for quantised weights",
                     "give --precision int4 or int8");
  if (asked.name.empty()) return {};
  if (options.exact && asked.name != "fp32")
    throw UsageError(text("--precision {} is not exact", asked.name), "leave out --exact");
  OptionTexts& given = asked.options;
  if (!quantizes) {
    given["to"] = asked.name;
    if (!feeds.empty()) given.try_emplace("feeds", dump_json(feeds));
    return {{"ConvertPrecision", given}};
  }

  given["bits"] = asked.name.substr(3);
  if (options.calibrate) given["calibrate"] = "true";
  if (!options.calibration_data.empty())
    given["calibration_data"] = dump_json(options.calibration_data);
  if (!options.max_size.empty()) given["max_size"] = dump_json(options.max_size);
  if (asked.name == "int8" && !options.onnx_standard && !asks_for_blocks(given) &&
      quantized_kernels_of(target ? target->provider : "").provider == "cpu")
    given.try_emplace("dynamic", "encoders");
  std::vector<SurgeonRequest> requests;
  if (options.onnx_standard) {
    given.try_emplace("standard", "true");
    given.try_emplace("embeddings", "true");
  } else if (auto conversion = target ? activations_for(*target) : std::nullopt) {
    requests.push_back(std::move(*conversion));
  }
  // Gathered weights are quantised as those of a MoE, which --onnx_standard then lowers.
  const bool has_experts = quantized_kernels_of(target ? target->provider : "").has_experts;
  if (has_experts) {
    requests.push_back({"SequenceToSplit"});
    requests.push_back(
        {"FuseExperts", {{"dense", calibrates || options.onnx_standard ? "false" : "true"}}});
  }
  requests.push_back({"QuantizeWeights", given});
  if (has_experts && !options.onnx_standard) {
    if (calibrates) requests.push_back({"FuseExperts"});
    requests.push_back({"FuseDenseMoEToQMoE", {{"required", "false"}}});
  }
  return requests;
}

}  // namespace graft
