#pragma once

#include "analysis/analysis.h"
#include "graft/edit.h"

namespace graft::surgeons {

/// MoE and QMoE route by a softmax over the k largest logits. If `weights` are those of the experts
/// that `top_k` picks, this is the node whose first input is the logits. Otherwise it is null.
const Node* logits_reader(Analysis& analysis, const Node& top_k, const Value* weights);

/// The kernels break ties in another way than TopK does.
void assume_no_ties(Edit& edit);

}  // namespace graft::surgeons
