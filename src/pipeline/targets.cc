#include "pipeline/targets.h"

#include <algorithm>

#include "graft/error.h"
#include "graft/text.h"
#include "ir/strings.h"

namespace graft {

const std::vector<Target>& all_targets() {
  static const std::vector<Target> targets = {
      {"cpu", "CPUExecutionProvider", "cpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT]),PackQKVForGroupQueryAttention,"
       "FuseSkipRMSNormalization,FuseSkipLayerNormalization,FuseBiasSkipLayerNormalization"},
      {"cuda", "CUDAExecutionProvider", "gpu",
       "AttentionToGroupQueryAttention(supported_dtypes=[FLOAT16,BFLOAT16],padding=right),"
       "PackQKVForGroupQueryAttention,FuseSkipRMSNormalization,FuseSkipLayerNormalization,"
       "FuseBiasSkipLayerNormalization"},
  };
  return targets;
}

const Target& find_target(std::string_view provider, std::string_view device) {
  std::vector<std::string> providers;
  std::vector<std::string> devices;
  const Target* only = nullptr;
  for (const Target& target : all_targets()) {
    if (std::ranges::find(providers, target.provider) == providers.end())
      providers.emplace_back(target.provider);
    if (!equal_ignoring_case(provider, target.provider) &&
        !equal_ignoring_case(provider, target.runtime_name))
      continue;
    if (equal_ignoring_case(device, target.device)) return target;
    devices.emplace_back(target.device);
    only = &target;
  }
  if (!only)
    throw UsageError(text("there is no execution provider {}", quote(provider)),
                     suggest(provider, providers));
  if (device.empty() && devices.size() == 1) return *only;
  throw UsageError(device.empty()
                       ? text("{} needs a device", only->provider)
                       : text("{} does not run on the device {}", only->provider, quote(device)),
                   text("its devices are {}", join(devices)));
}

}  // namespace graft
