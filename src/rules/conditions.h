#pragma once

#include <set>
#include <string>
#include <vector>

#include "graft/rules.h"
#include "io/function_text.h"

namespace graft::rules {

/// What a pattern asks of its values: the types in its head, and its `graft.*` directives.
class Conditions {
 public:
  /// Throws `UsageError`.
  explicit Conditions(const FunctionText& pattern);

  /// The names that the shapes bind.
  const std::set<std::string>& sizes() const { return sizes_; }
  /// Whether the value may have readers outside the pattern.
  bool is_shared(const std::string& value) const { return shared_.contains(value); }

  /// Adds the sizes to `bindings`.
  Outcome prove(Match& m, RuleBindings& bindings) const;

 private:
  struct Requirement {
    std::string value;
    std::vector<DType> dtypes = {};
    std::string shape = {};
    bool constant = false;
  };

  void read_requirement(const NodeText& node);
  void add(Requirement requirement, const Place& place);

  std::vector<Requirement> requirements_;
  std::set<std::string> sizes_;
  std::set<std::string> shared_;
};

}  // namespace graft::rules
