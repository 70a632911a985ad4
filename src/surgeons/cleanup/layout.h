#pragma once

#include "analysis/analysis.h"
#include "graft/surgeon.h"

namespace graft::cleanup {

/// Another order of the axes, in which some nodes can do their work as well. Transposing a value in
/// this layout by `permutation` gives the value as the graph has it.
class Layout {
 public:
  /// What becomes of an input when its node moves into the layout.
  enum class Operand : uint8_t {
    /// It is a parameter, or has one element.
    stays,
    /// It is stored in the other order.
    constant,
    /// It is broadcast along the last axis, and needs an `Unsqueeze`.
    vector,
    /// It is needed in the layout.
    tensor,
    impossible,
  };

  Layout(Analysis& analysis, Ints permutation);

  const Ints& permutation() const { return permutation_; }
  const Ints& inverse() const { return inverse_; }

  bool can_move(const Node& node) const;
  Operand role_of(const Node& node, size_t slot) const;

  /// Puts the node between two Transposes, and merges those with the ones next to them.
  void move(Rewriter& rewriter, const Node& node) const;

 private:
  bool can_renumber_axes(const NodeFacts& view) const;
  const Value* operand_in_layout(Edit& edit, const Node& node, size_t slot) const;
  const Node& copy_in_layout(Edit& edit, const Node& node) const;

  Analysis& analysis_;
  Ints permutation_;
  Ints inverse_;
};

/// The permutation of a `Transpose` that may be merged with others or removed.
std::optional<Ints> free_permutation(Analysis& analysis, const Node* node);

/// Of a reduction: the same one of `x`, along other axes.
const Node& reduction_along(Edit& edit, const Node& node, const Value* x, const Ints& axes);

}  // namespace graft::cleanup
