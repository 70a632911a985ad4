#pragma once

#include <string>
#include <vector>

#include "package/decoder_ports.h"

namespace graft {

/// Why ONNX Runtime GenAI 0.18 cannot run a decoder with this interface. Empty if it can.
std::vector<std::string> genai_obstacles(const DecoderPorts& ports);

}  // namespace graft
