#pragma once

#include "surgeons/weights/settings.h"

namespace graft::weights {

/// Makes each `MoE` a `QMoE`.
void quantize_experts(Rewriter& rewriter, const Settings& settings);

}  // namespace graft::weights
