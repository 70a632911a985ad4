#pragma once

#include <vector>

#include "graft/rules.h"
#include "rules/recognizer.h"

namespace graft::rules {

/// The replacement function of a rule. Its inputs and outputs are the pattern's, by position.
class Replacement {
 public:
  /// Throws `UsageError`.
  Replacement(FunctionText function, const Recognizer& pattern);

  const FunctionText& function() const { return function_; }

  Outcome stage(Match& m, const FunctionText& pattern, const RuleBindings& bindings,
                Edit& edit) const;

 private:
  FunctionText function_;
  std::vector<Remark> remarks_;
};

}  // namespace graft::rules
