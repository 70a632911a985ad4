#pragma once

#include <string_view>
#include <vector>

namespace graft {

/// A provider on a device, with the surgeons that suit it.
struct Target {
  std::string_view provider;
  std::string_view runtime_name;
  std::string_view device;
  /// As `--surgeons` takes them.
  std::string_view surgeons;
};

const std::vector<Target>& all_targets();

/// Names are in any letter case. Throws `UsageError` with the valid choices.
const Target& find_target(std::string_view provider, std::string_view device);

}  // namespace graft
