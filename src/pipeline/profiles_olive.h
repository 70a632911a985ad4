#pragma once

#include <string>
#include <vector>

#include "graft/options.h"
#include "olive/recipe.h"

// Which surgeons stand in for Olive's passes.
namespace graft {

/// The surgeon that does an action, with those that prepare for it and that finish its work.
struct StandIn {
  std::vector<SurgeonRequest> before = {};
  SurgeonRequest surgeon;
  std::vector<SurgeonRequest> after = {};
  /// It is an error if the surgeon declines and changes nothing.
  bool is_required = false;
};

/// `provider` is a short name, and may be empty. With `is_export`, graft's export is being built.
StandIn stand_in_for(const Action& action, const std::string& provider, bool is_export);

/// Gives an ONNX model that takes the place of a builder's export the builder's precision.
SurgeonRequest request_for_export_precision(const std::string& precision);

}  // namespace graft
