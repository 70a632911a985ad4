#pragma once

#include <cstdint>
#include <string_view>

#include "graft/node.h"
#include "ops/scalars.h"

// What graft knows of each standard operator, beyond its schema. The rows are in operator_table.cc.
namespace graft {

namespace evaluators {
struct Call;
}

enum class Trait : uint32_t {
  none = 0,
  /// An element of the result depends only on the inputs' elements at the same place.
  elementwise = 1U << 0,
  /// All inputs meet under numpy's rule, and that gives the result's shape.
  broadcasts = 1U << 1,
  /// Two inputs may change places, unless one is NaN and the operator is `disputed_on_nan`.
  commutative = 1U << 2,
  /// A comparison, a test or a logical operator: the result is boolean.
  predicate = 1U << 3,
  /// A sum, a product or a power of its inputs.
  algebraic = 1U << 4,
  /// Runtimes differ where an input or the result is NaN.
  disputed_on_nan = 1U << 5,
  /// It removes the axes that `NodeFacts::reduced_axes` gives, or keeps them with size 1.
  reduction = 1U << 6,
  /// Two runs on the same inputs may differ.
  random = 1U << 7,
  /// Every element of a result is an element of the first input, or for `Concat` of any input.
  moves_data = 1U << 8,
  /// It gives its first input a new shape and leaves the order of the elements.
  reshapes = 1U << 9,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

/// A row of the table. A column that does not apply is left empty, so a new one goes at the end
/// and is filled in only where it says something.
struct Operator {
  /// Makes one output from constant inputs. See `evaluate`.
  using Evaluator = Tensor (*)(const evaluators::Call&);

  std::string_view name;
  Trait traits = Trait::none;
  /// Reads the inputs and computes the output now, so both must be small.
  Evaluator compute = nullptr;
  /// Gives a recipe, which is computed when it is written and may be of any size.
  Evaluator recipe = nullptr;
  /// Of an elementwise operator: what it does to single elements.
  ScalarRules scalars = {};

  /// Whether it has every one of these traits.
  bool has(Trait wanted) const { return (traits | wanted) == traits; }
};

/// Null if the table has no such row.
const Operator* find_operator(OpId op);

/// False for an operator that is not in the table.
bool has_trait(OpId op, Trait wanted);

inline bool only_reshapes(const Node& node) { return has_trait(node.op(), Trait::reshapes); }

/// Whether the node has two inputs, and they may change places if neither is NaN.
inline bool commutes(const Node& node) {
  return node.input_count() == 2 && has_trait(node.op(), Trait::commutative);
}

/// Whether the operator can be neither folded nor shared. One from another domain is suspected
/// if it is called like a random one.
inline bool may_be_random(OpId op) {
  return has_trait(op.type, Trait::random) || op.type.starts_with("Random");
}

}  // namespace graft
