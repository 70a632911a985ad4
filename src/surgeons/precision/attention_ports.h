#pragma once

#include <unordered_set>
#include <vector>

#include "surgeons/precision/float_flow.h"

namespace graft::precision {

/// What the model's attentions, fused or spelled out, make of its inputs and outputs.
struct AttentionPorts {
  /// The steps that read keys and values.
  std::vector<const Step*> attentions;
  /// The inputs and outputs that hold keys or values from one call to the next. An output is
  /// listed by the source of its read.
  std::unordered_set<const Value*> caches;
  /// The inputs that go into scores, and so may hold the huge numbers of a mask.
  std::unordered_set<const Value*> masks;
};

AttentionPorts find_attention_ports(const FloatFlow& flow);

}  // namespace graft::precision
