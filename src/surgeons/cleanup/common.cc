#include "surgeons/cleanup/common.h"

#include <algorithm>

#include "ir/walk.h"

namespace graft::cleanup {

bool replace(Rewriter& rewriter, const Value* output,
             const std::function<const Value*(Edit&)>& make) {
  return static_cast<bool>(rewriter.rewrite(
      *output->producer(), [&](Match&, Edit& edit) { return edit.replace(output, make(edit)); }));
}

bool is_stored(const Value& value) {
  return value.initializer() || produced_by(&value, "Constant");
}

bool may_be_stored(const Value* value, const Tensor& tensor) {
  const auto keeps_zeros = [](const Use& use) {
    return use.slot == 1 && use.node->is("Reshape") && use.node->int_or("allowzero", 0) != 0;
  };
  if (tensor.dtype() != DType::int64 || std::ranges::none_of(value->uses(), keeps_zeros))
    return true;
  const Ints sizes = tensor.ints();
  return std::ranges::count(sizes, 0) == 0 || std::ranges::count(sizes, -1) == 0;
}

bool only_names_an_output(const Node& node) {
  if (!node.is("Identity") || !node.input(0) || !node.output_is_used(0)) return false;
  const auto returns = [&](const Use& use) { return use.node == &node.graph().sink(); };
  const Value& source = *node.input(0);
  return std::ranges::all_of(node.output()->uses(), returns) &&
         (!source.producer() || &source.graph() != &node.graph() ||
          (source.is_output() && std::ranges::any_of(source.uses(), returns)));
}

}  // namespace graft::cleanup
