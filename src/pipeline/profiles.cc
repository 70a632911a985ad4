#include "pipeline/profiles.h"

#include <algorithm>

#include "base/json_text.h"
#include "base/strings.h"
#include "graft/error.h"
#include "graft/text.h"
#include "ops/runtime_ops.h"
#include "pipeline/profiles_clean_up.h"
#include "pipeline/profiles_qnn.h"
#include "pipeline/profiles_raising.h"

namespace graft {
namespace {

// The providers that have MoE also have kernels for the two operators with a recurrent state.
constexpr Stage kExperts = {"experts", "FuseExperts"};
constexpr Stage kExpansion = {
    "expansion", "LowerRuntimeOperators(operators=[CausalConvWithState,LinearAttention])"};
constexpr Stage kOlderKernel = {"retargeting", "RemoveQuerySeqlens"};
constexpr Stage kToLengths = {"retargeting", "GroupQueryAttentionBiasToLengths"};
constexpr Stage kLowerRefused = {"fitting", "LowerForProvider"};
constexpr Stage kHeadNorms = {"head norms", "FuseGroupQueryAttentionNorms"};
constexpr Stage kSweep = {"sweep", "RemoveDeadCode"};

bool answers_to(const Target& target, std::string_view provider) {
  return equal_ignoring_case(provider, target.provider) ||
         equal_ignoring_case(provider, target.runtime_name);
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
      {.provider = "cpu",
       .runtime_name = "CPUExecutionProvider",
       .device = "cpu",
       .surgeons = "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT],build_tables=true,"
                   "query_seqlens=true),PackQKVForGroupQueryAttention,FuseSkipRMSNormalization,"
                   "FuseGelu,ShieldResidualAdds",
       .finishing = {kLowerRefused}},
      {.provider = "cuda",
       .runtime_name = "CUDAExecutionProvider",
       .device = "gpu",
       .surgeons =
           "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16,BFLOAT16],padding=right,"
           "build_tables=true,query_seqlens=true),PackQKVForGroupQueryAttention,"
           "FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
           "FuseBiasSkipLayerNormalization",
       .preparing = {kToLengths},
       .finishing = {kHeadNorms, kLowerRefused}},
      {.provider = "dml",
       .runtime_name = "DmlExecutionProvider",
       .device = "gpu",
       .surgeons = "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16],padding=right),"
                   "FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
                   "FuseBiasSkipLayerNormalization,FuseGelu,UnpackGroupQueryAttentionQKV,"
                   "SeparateGroupQueryAttentionRoPE",
       .preparing = {kToLengths},
       .finishing = {kLowerRefused,
                     {"opset", "ConvertOpset(opset=21,for_kernels=true)"},
                     kCleanUp}},
      {"openvino", "OpenVINOExecutionProvider", "cpu"},
      {"openvino", "OpenVINOExecutionProvider", "gpu"},
      {"openvino", "OpenVINOExecutionProvider", "npu"},
      qnn_gpu_target(),
      qnn_npu_target(),
      qnn_htp_target(),
      {.provider = "trt-rtx",
       .runtime_name = "NvTensorRTRTXExecutionProvider",
       .device = "gpu",
       .surgeons = "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16,BFLOAT16],"
                   "padding=right),PackQKVForGroupQueryAttention",
       .preparing = {kToLengths},
       .finishing = {kLowerRefused}},
      {"vitisai", "VitisAIExecutionProvider", "npu"},
      {.provider = "webgpu",
       .runtime_name = "WebGpuExecutionProvider",
       .device = "gpu",
       .surgeons = "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT,FLOAT16],padding=right,"
                   "total_length=longest_row),PackQKVForGroupQueryAttention,"
                   "FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
                   "FuseBiasSkipLayerNormalization,FuseGelu,StaticEmptyKV",
       .preparing = {{kToLengths.name,
                      "GroupQueryAttentionBiasToLengths(total_length=longest_row)"}},
       .finishing = {kHeadNorms, kLowerRefused}},
  };
  return targets;
}

std::vector<Stage> stages_of(const Target& target) {
  if (target.surgeons.empty()) return {kExpansion, kOlderKernel};
  std::vector<Stage> stages = {kCleanUp, target.raising.value_or(kRaising),
                               provider_runs(target.kernels(), moe::kOp) ? kExperts : kExpansion};
  if (!provider_runs(target.kernels(), gqa::kOp) ||
      !provider_takes(target.kernels(), gqa::kOp, {"query_seqlens"}))
    stages.push_back(kOlderKernel);
  std::ranges::copy(target.preparing, std::back_inserter(stages));
  stages.insert(stages.end(), {{"", target.surgeons}, kLastFolds});
  std::ranges::copy(target.finishing, std::back_inserter(stages));
  stages.push_back(kSweep);
  return stages;
}

bool follows_precision(const Stage& stage) {
  return stage.name == kExperts.name || stage.name == kExpansion.name;
}

SurgeonRequest request_to_fix(const std::map<std::string, int64_t>& sizes) {
  return {"FixDimensions", {{"sizes", json_object_of(sizes)}}};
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
