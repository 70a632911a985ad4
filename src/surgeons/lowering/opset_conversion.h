#pragma once

#include <set>
#include <string>
#include <vector>

#include "graft/surgeon.h"

namespace graft::lowering {

struct OpsetGoal {
  int64_t opset;
  /// If set, a vanishing operator may become one of ONNX Runtime's own that this provider has.
  std::string provider = {};
};

/// A node that cannot be converted.
struct Obstacle {
  const Node* node;
  /// The function that holds it, if any.
  const Function* function;
  /// As far as it got.
  int64_t opset;
  Outcome::Reason reason;
};

/// Those of the model and of its functions.
std::set<int64_t> opsets_of(const Model& model);

/// A node that cannot take a step is left behind, so that all such nodes are found. The model is
/// then of no use.
std::vector<Obstacle> convert_nodes(Rewriter& rewriter, const OpsetGoal& goal);

}  // namespace graft::lowering
