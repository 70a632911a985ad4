#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>

namespace graft::surgeons {

/// By layer: the scale of its keys and that of its values.
using CacheScales = std::map<int64_t, std::array<float, 2>>;

/// `source` is JSON, or the path of a file of it: Olive's `{"0": [k, v]}` or Mobius's
/// `{"k_scales": [...], "v_scales": [...]}`, either of them bare or under "scales".
/// Throws `UsageError`.
CacheScales read_cache_scales(const std::string& source);

}  // namespace graft::surgeons
