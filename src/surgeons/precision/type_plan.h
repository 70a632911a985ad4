#pragma once

#include <functional>
#include <string>
#include <vector>

#include "rewrite/retyping.h"
#include "surgeons/precision/attention_ports.h"
#include "surgeons/precision/hazards.h"

namespace graft::precision {

struct Wishes {
  DType to;
  std::string provider;
  bool weights_only = false;
  bool keeps_mixed = true;
  bool converts_caches = true;
  std::function<bool(const Step&)> is_excluded;
  /// Of an input or output of the model.
  std::function<bool(const Value*)> converts_port;
};

struct TypePlan {
  Retyping retyping;
  /// For each step, why it does not get the type.
  std::vector<Cause> causes;
  /// The steps that get another type.
  std::vector<const Step*> changed_steps;
  /// Whether any step has the type afterwards, and not only weights.
  bool computes_in_new_type = false;
  /// The names of the inputs and outputs that change, and of those that were to but cannot.
  std::vector<std::string> converted_ports;
  std::vector<std::string> kept_ports;
};

/// The type of most of the model's products. float32 wins a tie.
DType working_type(const FloatFlow& flow);

/// Gives a type to every step, constant, input and output.
TypePlan plan_types(const FloatFlow& flow, const AttentionPorts& ports, const Hazards& hazards,
                    const Wishes& wishes);

}  // namespace graft::precision
