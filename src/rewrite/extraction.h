#pragma once

#include <vector>

#include "graft/surgeon.h"

namespace graft {

/// A new interface for a model, made of values of its main graph. It changes what nearly every
/// value means, which an `Edit` cannot, so the engine commits it in a way of its own.
struct Extraction {
  struct Port {
    const Value* value;
    Declaration declaration;
  };

  std::vector<Port> inputs;
  /// Each input of the model that they depend on is among `inputs`.
  std::vector<Port> outputs;
};

/// The values of the main graph that `outputs` depend on, if `cuts` are given.
std::vector<const Value*> values_behind(const Inputs& outputs, const Inputs& cuts);

/// Erases all else: nodes, weights, inputs, and the functions that are no longer called.
void commit_extraction(Rewriter& rewriter, const Extraction& extraction);

}  // namespace graft
