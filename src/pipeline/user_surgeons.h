#pragma once

#include <optional>
#include <string>
#include <vector>

#include "graft/apply.h"
#include "graft/surgeon.h"

namespace graft {

/// graft's surgeons together with those of the user's rules.
class UserSurgeons {
 public:
  /// Throws `UsageError` if a name is taken.
  void add(std::vector<Surgeon> surgeons, const std::string& origin);

  /// Lets `options` name them, and asks for all of them if it names no surgeon. `options` then
  /// refers to this object. Throws `UsageError` if none of them would run.
  void offer(ApplyOptions& options) const;

 private:
  std::optional<Registry> registry_;
  std::vector<SurgeonRequest> added_;
};

}  // namespace graft
