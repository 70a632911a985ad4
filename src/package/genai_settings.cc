#include "package/genai_settings.h"

#include "graft/error.h"
#include "graft/format.h"

namespace graft {

const std::vector<GenaiSettings>& all_genai_settings() {
  static const std::vector<ProviderOption> htp_options = {
      {"backend_path", "QnnHtp.dll"},
      {"htp_performance_mode", "burst"},
      {"htp_graph_finalization_optimization_mode", "3"},
      {"enable_htp_shared_memory_allocator", "1"}};
  static const std::vector<GenaiSettings> all = {
      {"cpu", "cpu"},
      {.provider = "cuda",
       .device = "gpu",
       .key = "cuda",
       .options = {{"enable_skip_layer_norm_strict_mode", "1"}},
       .capture = {{"enable_cuda_graph", "0", "0"}}},
      {.provider = "dml",
       .device = "gpu",
       .key = "dml",
       .capture = {{"enable_graph_capture", "", "0"}}},
      {"openvino", "cpu", "OpenVINO", {{"device_type", "CPU"}}},
      {"openvino", "gpu", "OpenVINO", {{"device_type", "GPU"}}},
      {"openvino", "npu", "OpenVINO", {{"device_type", "NPU"}}},
      {"qnn",
       "gpu",
       "QNN",
       {{"backend_type", "gpu"}, {"enable_dx12_shared_memory_allocator", "1"}}},
      {"qnn", "npu", "QNN", htp_options},
      {.provider = "qnn-htp",
       .device = "npu",
       .key = "QNN",
       .options = htp_options,
       .shares_cache = false},
      {.provider = "trt-rtx",
       .device = "gpu",
       .key = "NvTensorRtRtx",
       .capture = {{"enable_cuda_graph", "1", "0"}}},
      {"vitisai", "npu", "VitisAI"},
      {.provider = "webgpu",
       .device = "gpu",
       .key = "webgpu",
       .capture = {{"enableGraphCapture", "1", "0"}, {"validationMode", "disabled", "basic"}},
       .captures_whole_graphs = true,
       .longest_shared_cache = 4096},
  };
  return all;
}

const GenaiSettings& genai_settings_for(std::string_view provider, std::string_view device) {
  for (const GenaiSettings& settings : all_genai_settings())
    if (settings.provider == provider && settings.device == device) return settings;
  throw Error(text("graft has no GenAI settings for {}/{}", provider, device));
}

}  // namespace graft
