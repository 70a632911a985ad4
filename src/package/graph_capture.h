#pragma once

#include <string_view>

#include "graft/model.h"

namespace graft {

/// Whether a provider that captures only whole graphs, as WebGPU does, can capture this one.
bool can_capture_whole(const Model& decoder, std::string_view provider);

}  // namespace graft
