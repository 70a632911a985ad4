#include "pipeline/profiles.h"

#include <algorithm>

#include "base/json.h"
#include "base/json_text.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ops/quantized_kernels.h"
#include "ops/runtime_ops.h"

namespace graft {
namespace {

constexpr Stage kCleanUp = {
    "clean-up",
    "SequenceToSplit,RemoveNoOps,FoldConstants,SimplifyShapes,SizeTailSlices,"
    "EliminateCommonSubexpressions,RemoveNoOps",
    true};
constexpr Stage kRaising = {
    "raising",
    "FuseLayerNormalization(runtime_ops=true),FuseRMSNormalization(runtime_ops=true),"
    "FuseGelu(runtime_ops=true),FuseRotaryEmbedding(runtime_ops=true),"
    "FuseAttention(runtime_ops=true)"};
constexpr Stage kStandardRaising = {
    "standard raising",
    "FuseLayerNormalization(runtime_ops=false),FuseRMSNormalization(runtime_ops=false),"
    "FuseGelu(runtime_ops=false),FuseRotaryEmbedding(runtime_ops=false),"
    "FuseAttention(runtime_ops=false)"};
// The providers that have MoE also have kernels for the two operators with a recurrent state.
constexpr Stage kExperts = {"experts", "FuseExperts"};
constexpr Stage kExpansion = {
    "expansion", "LowerRuntimeOperators(operators=[CausalConvWithState,LinearAttention])"};
constexpr Stage kHeadNorms = {"head norms", "FuseGroupQueryAttentionNorms"};
constexpr Stage kSweep = {"sweep", "RemoveDeadCode"};

bool answers_to(const Target& target, std::string_view provider) {
  return equal_ignoring_case(provider, target.provider) ||
         equal_ignoring_case(provider, target.runtime_name);
}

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

std::string valid_pairs() {
  std::vector<std::string> pairs;
  for (const Target& target : all_targets())
    pairs.push_back(text("{}/{}", target.provider, target.device));
  return join(pairs);
}

}  // namespace

// A pair without a row is invalid. Of two rows with one runtime name, that name means the first.
const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = {
      {"cpu", "CPUExecutionProvider", "cpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT],build_tables=true),"
       "PackQKVForGroupQueryAttention,FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
       "FuseBiasSkipLayerNormalization,"
       "FuseGelu"},
      {"cuda", "CUDAExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16,BFLOAT16],padding=right,"
       "build_tables=true),PackQKVForGroupQueryAttention,"
       "FuseSkipRMSNormalization,FuseSkipLayerNormalization,FuseBiasSkipLayerNormalization"},
      {"dml", "DmlExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16],padding=right),"
       "FuseSkipRMSNormalization,FuseSkipLayerNormalization,FuseBiasSkipLayerNormalization,"
       "FuseGelu,UnpackGroupQueryAttentionQKV,SeparateGroupQueryAttentionRoPE"},
      {"openvino", "OpenVINOExecutionProvider", "cpu"},
      {"openvino", "OpenVINOExecutionProvider", "gpu"},
      {"openvino", "OpenVINOExecutionProvider", "npu"},
      {"qnn", "QNNExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
       "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths"},
      {"qnn", "QNNExecutionProvider", "npu",
       "AttentionToGroupQueryAttention(padding=right),PackQKVForGroupQueryAttention,"
       "FuseSkipRMSNormalization,AttentionMaskToSequenceLengths,SimplifiedLayerNormToL2Norm"},
      {"qnn-htp",
       "QNNExecutionProvider",
       "npu",
       "FuseGelu,LowerRuntimeOperators(operators=[SkipLayerNormalization,"
       "SkipSimplifiedLayerNormalization,PackedMultiHeadAttention,MatMulNBits]),"
       "UnpackGroupQueryAttentionQKV,SeparateGroupQueryAttentionRoPE,Rank4RMSNormToRank3,"
       "DecomposeOnnxRotaryEmbedding,TensorScatterToScatterND,DecomposeAttention",
       {"Attention", "RotaryEmbedding", "TensorScatter", "Range", gqa::kOp, mha::kOp,
        ms("PackedMultiHeadAttention"), ms("RotaryEmbedding"), ms("MatMulNBits"),
        skip_norm::kLayerNorm, skip_norm::kRmsNorm}},
      {"trt-rtx", "NvTensorRTRTXExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16,BFLOAT16],padding=right),"
       "PackQKVForGroupQueryAttention"},
      {"vitisai", "VitisAIExecutionProvider", "npu"},
      {"webgpu", "WebGpuExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT,FLOAT16],padding=right),"
       "PackQKVForGroupQueryAttention,FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
       "FuseBiasSkipLayerNormalization,FuseGelu,StaticEmptyKV"},
  };
  return targets;
}

std::vector<Stage> stages_of(const Target& target) {
  if (target.surgeons.empty()) return {kExpansion};
  std::vector<Stage> stages = {
      kCleanUp,
      target.lacks.empty() ? kRaising : kStandardRaising,
      quantized_kernels_of(target.provider).has_experts ? kExperts : kExpansion,
      {"", target.surgeons}};
  if (target.provider == "cuda") stages.push_back(kHeadNorms);
  stages.push_back(kSweep);
  return stages;
}

bool follows_precision(const Stage& stage) {
  return stage.name == kExperts.name || stage.name == kExpansion.name;
}

SurgeonRequest request_to_fix(const std::map<std::string, int64_t>& sizes) {
  return {"FixDimensions", {{"sizes", json_object_of(sizes)}}};
}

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

std::string short_provider_name(std::string_view provider) {
  for (const Target& target : all_targets())
    if (answers_to(target, provider)) return std::string(target.provider);
  return lowercase(provider);
}

const Target& find_target(std::string_view provider, std::string_view device) {
  const std::string name = short_provider_name(provider);
  std::vector<std::string> providers;
  std::vector<std::string> devices;
  const Target* only = nullptr;
  for (const Target& target : all_targets()) {
    if (std::ranges::find(providers, target.provider) == providers.end())
      providers.emplace_back(target.provider);
    if (target.provider != name) continue;
    if (equal_ignoring_case(device, target.device)) return target;
    devices.emplace_back(target.device);
    only = &target;
  }
  if (!only)
    throw UsageError(text("there is no execution provider {}", quote(provider)),
                     suggest(provider, providers));
  if (device.empty() && devices.size() == 1) return *only;
  throw UsageError(
      device.empty() ? text("{} needs a device", name)
                     : text("{} does not run on the device {}", name, quote(device)),
      text("give --device {}; the valid pairs are {}", join(devices, " or "), valid_pairs()));
}

}  // namespace graft
