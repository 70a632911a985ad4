#pragma once

#include "pipeline/profiles.h"

// The profiles for Qualcomm's QNN.
namespace graft {

Target qnn_gpu_target();
Target qnn_npu_target();
Target qnn_htp_target();

}  // namespace graft
