#pragma once

#include "cli/arguments.h"
#include "graft/apply.h"

namespace graft::cli {

/// The flags of `apply` that bring in the user's own surgeons.
class UserRules {
 public:
  void declare(Arguments& /*arguments*/) {}
  /// `options` then refers to this object.
  void add_to(ApplyOptions& /*options*/) {}
};

}  // namespace graft::cli
