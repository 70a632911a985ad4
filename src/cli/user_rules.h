#pragma once

#include <string>
#include <vector>

#include "cli/arguments.h"
#include "graft/apply.h"
#include "pipeline/user_surgeons.h"

namespace graft::cli {

/// The flags of `apply` that bring in the user's own surgeons.
class UserRules {
 public:
  void declare(Arguments& arguments);
  /// `options` then refers to this object.
  void add_to(ApplyOptions& options);

 private:
  std::vector<std::string> paths_;
  UserSurgeons surgeons_;
};

}  // namespace graft::cli
