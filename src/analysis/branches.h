#pragma once

#include "ops/facts.h"

namespace graft {

/// The branch that an `If` takes for every input; null if its condition is not known.
inline const Graph* taken_branch(const NodeFacts& choice) {
  const Tensor* condition = choice.constant(0);
  if (!condition || condition->dtype() != DType::boolean || condition->size() != 1) return nullptr;
  const auto* branch =
      choice.node.find<Graph*>(condition->ints()[0] ? "then_branch" : "else_branch");
  return branch ? *branch : nullptr;
}

}  // namespace graft
