#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graft/rules.h"
#include "io/function_text.h"
#include "rules/conditions.h"

namespace graft::rules {

/// The pattern function of a rule: its structure for the matcher, and the proofs that remain.
class Recognizer {
 public:
  /// Throws `UsageError`.
  explicit Recognizer(FunctionText function);

  const FunctionText& function() const { return function_; }
  const Pattern& pattern() const { return pattern_; }
  /// The names that `@name` can refer to in the replacement.
  std::vector<std::string> variables() const;

  Outcome prove(Match& m, RuleBindings& bindings) const;

 private:
  /// One read of a `Constant`. Each has a `Var` of its own, as exporters repeat constants.
  struct Literal {
    size_t node;
    size_t reader;
    Var var;
  };

  Var compile(size_t node, size_t slot);
  Var compile_input(const std::string& name, size_t reader);
  void check_complete() const;
  const Node& matched(const Match& m, size_t node) const;

  Outcome bind_values(Match& m, RuleBindings& bindings) const;
  Outcome prove_attributes(Match& m, size_t node, RuleBindings& bindings) const;
  Outcome prove_literal(Match& m, const Literal& literal, RuleBindings& bindings) const;
  Outcome prove_uses(Match& m) const;

  FunctionText function_;
  Conditions conditions_;
  Pattern pattern_;
  std::map<std::string, Var> inputs_;
  /// By node of the function, and then by output slot.
  std::map<size_t, std::map<size_t, Var>> operators_;
  std::vector<Literal> literals_;
  std::set<std::string> attribute_variables_;
};

}  // namespace graft::rules
