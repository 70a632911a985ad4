#pragma once

#include <vector>

#include "graft/surgeon.h"
#include "recognition/formula.h"

// What the surgeons share that turn spelled-out arithmetic into one operator.
namespace graft::raising {

/// The `runtime_ops` option. `operators` names what it permits.
OptionSpec runtime_ops_option(std::string_view operators, int64_t standard_since);

/// Whether to write the standard operator: the model has it, and the provider does or the
/// runtime's own is not permitted.
bool uses_standard(const Match& m, OpId standard, int64_t standard_since);

/// Declines as "opset" unless the model has the standard operator or `runtime_ops` is set.
Outcome prove_available(Match& m, OpId standard, int64_t standard_since);

/// The arithmetic that one operator is to stand for.
class Region {
 public:
  Region(const Value* input, const Value* result) : input_(input), result_(result) {}

  void add(const Node& node) { nodes_.push_back(&node); }
  void add(const Formula& formula);
  const std::vector<const Node*>& nodes() const { return nodes_; }

  /// It can go as a whole, no constant in it raises the rank, and it never rounds to a narrower
  /// type than that of its result.
  Outcome prove_replaceable(Match& m) const;

  /// The input in the type of the result.
  const Value* operand(Edit& edit) const;

 private:
  bool is_widened_input(Analysis& analysis, const Value* value) const;

  const Value* input_;
  const Value* result_;
  std::vector<const Node*> nodes_;
  Inputs numbers_;
};

/// Applies the last of the `count` forms of one site that does not decline. They run from the least
/// that can be fused to the most, and if all decline the first one's reason is reported.
void apply_largest(Rewriter& rewriter, const Node& site, size_t count,
                   const std::function<Outcome(Match&, Edit&, size_t)>& rewrite);

}  // namespace graft::raising
