#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graft/node.h"

namespace graft {

/// A value in a `Pattern`. Used twice, it must be the same value both times.
struct Var {
  uint32_t index;
};

/// What stands in an operator's input list.
struct Operand {
  enum class Kind : uint8_t { one, either_order, maybe, absent, rest };

  Operand(Var var) : kind(Kind::one), first(var) {}  // NOLINT(google-explicit-constructor)
  constexpr explicit Operand(Kind which, Var a = {}, Var b = {})
      : kind(which), first(a), second(b) {}

  Kind kind;
  Var first;
  Var second = {};
};

/// Two slots, filled either way round. Commutative operators need no such hint.
inline Operand either_order(Var a, Var b) { return Operand(Operand::Kind::either_order, a, b); }
/// An optional input. If it is omitted, `var` stays unbound.
inline Operand maybe(Var var) { return Operand(Operand::Kind::maybe, var); }
/// An input that must be omitted.
inline constexpr Operand absent{Operand::Kind::absent};
/// Any further inputs. Without it, there must be none.
inline constexpr Operand rest{Operand::Kind::rest};

/// A piece of graph to look for, as run-time data. Matching backtracks fully: when a rule
/// declines, every other way of matching is tried.
class Pattern {
 public:
  struct Element {
    enum class Kind : uint8_t { value, constant, op, any_of };

    Kind kind;
    /// Of a value: what messages call it. Of an operator: its type.
    std::string name;
    std::string domain = {};
    std::vector<Operand> operands = {};
    size_t output_slot = 0;
  };

  /// Any value.
  Var value(std::string name);
  /// A value that is proved constant.
  Var constant(std::string name);
  /// An output of a node in the same graph as the root.
  Var op(OpId op, std::vector<Operand> operands, size_t output_slot = 0);
  /// The first alternative that lets the rule apply. The others stay unbound.
  Var any_of(const std::vector<Var>& alternatives);
  /// `op(inner)`, or else `inner` itself.
  Var optional(OpId op, Var inner);

  /// Where matching starts: the last node of the pattern, or alternatives for it.
  Var root(OpId op, std::vector<Operand> operands);
  Var root(Var last);

  const Element& element(Var var) const { return elements_[var.index]; }
  size_t size() const { return elements_.size(); }
  Var root() const { return root_; }

 private:
  Var add(Element element);

  std::vector<Element> elements_;
  Var root_ = {};
};

}  // namespace graft
