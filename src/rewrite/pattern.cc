#include "graft/pattern.h"

namespace graft {

Var Pattern::add(Element element) {
  elements_.push_back(std::move(element));
  return {static_cast<uint32_t>(elements_.size() - 1)};
}

Var Pattern::value(std::string name) { return add({Element::Kind::value, std::move(name)}); }

Var Pattern::constant(std::string name) { return add({Element::Kind::constant, std::move(name)}); }

Var Pattern::op(OpId op, std::vector<Operand> operands, size_t output_slot) {
  return add({Element::Kind::op, std::string(op.type), std::string(op.domain), std::move(operands),
              output_slot});
}

Var Pattern::any_of(const std::vector<Var>& alternatives) {
  return add({Element::Kind::any_of, {}, {}, {alternatives.begin(), alternatives.end()}});
}

Var Pattern::optional(OpId op, Var inner) { return any_of({this->op(op, {inner}), inner}); }

Var Pattern::root(OpId op, std::vector<Operand> operands) {
  return root(this->op(op, std::move(operands)));
}

Var Pattern::root(Var last) { return root_ = last; }

}  // namespace graft
