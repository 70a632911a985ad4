#pragma once

#include <tsl/robin_map.h>

#include <string>

#include "graft/model.h"

namespace graft {

/// Hands out names that nothing in the model has or had.
class Names {
 public:
  explicit Names(Model& model);

  std::string for_value(const std::string& hint) { return take(values_, hint); }
  void reserve_for_value(const std::string& name);
  std::string for_node(const std::string& hint) { return take(nodes_, hint); }

 private:
  /// The hash of each name, with the last suffix that was tried after it. A collision only costs
  /// a free name a needless suffix.
  using Taken = tsl::robin_map<size_t, int>;

  static std::string take(Taken& taken, const std::string& hint);

  Taken values_;
  Taken nodes_;
};

/// Renames the values of nested graphs that hide a value of an enclosing one. A file may reuse a
/// name before the outer graph defines it, but that does not survive the moving of nodes.
void rename_shadowing_values(Model& model);

}  // namespace graft
