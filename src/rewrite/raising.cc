#include "rewrite/raising.h"

#include <algorithm>

#include "ir/walk.h"
#include "ops/provider_kernels.h"
#include "rewrite/build.h"
#include "tensor/widening.h"

namespace graft::raising {

OptionSpec runtime_ops_option(std::string_view operators, int64_t standard_since) {
  return {"runtime_ops", OptionType::boolean, "false",
          text("Below opset {}, use ONNX Runtime's {} instead of declining.", standard_since,
               operators)};
}

bool uses_standard(const Match& m, OpId standard, int64_t standard_since) {
  return m.opset() >= standard_since &&
         (provider_runs(m.provider(), standard, DType::undefined, m.opset()) ||
          !m.options().get<bool>("runtime_ops"));
}

Outcome prove_available(Match& m, OpId standard, int64_t standard_since) {
  if (m.opset() >= standard_since || m.options().get<bool>("runtime_ops")) return Outcome::ok();
  return m.decline("opset",
                   "{} needs opset {}, and the model has {}; runtime_ops=true uses ONNX Runtime's "
                   "own operator",
                   standard, standard_since, m.opset());
}

void Region::add(const Formula& formula) {
  nodes_.insert(nodes_.end(), formula.nodes.begin(), formula.nodes.end());
  numbers_.insert(numbers_.end(), formula.numbers.begin(), formula.numbers.end());
}

bool Region::is_widened_input(Analysis& analysis, const Value* value) const {
  return before_widening(analysis, value) == input_;
}

Outcome Region::prove_replaceable(Match& m) const {
  const DType dtype = m.dtype(result_);
  if (m.dtype(input_) == DType::undefined)
    return m.decline("unproven", "the type of {} is unknown", input_);
  if (!is_float(m.dtype(input_)) || !holds_every_value(dtype, m.dtype(input_)))
    return m.decline("dtype", "{} cannot be computed from {} in one float type",
                     m.describe(result_), m.describe(input_));
  for (const Node* node : nodes_) {
    const Value* inner = node->output();
    if (inner == result_ || is_widened_input(m.analysis(), inner)) continue;
    if (!holds_every_value(m.dtype(inner), dtype))
      return m.decline("dtype", "{} is rounded on the way to {}", m.describe(inner),
                       m.describe(result_));
    for (const Use& use : inner->uses()) {
      if (is_sink(*use.node)) return m.decline("used-elsewhere", "{} is a graph output", inner);
      if (!std::ranges::count(nodes_, use.node))
        return m.decline("used-elsewhere", "{} is also read by {}", inner, *use.node);
    }
  }
  for (const Value* number : numbers_) GRAFT_TRY(m.prove_broadcasts_into(number, input_));
  return Outcome::ok();
}

const Value* Region::operand(Edit& edit) const {
  Analysis& analysis = edit.analysis();
  const DType dtype = analysis.dtype(result_);
  if (analysis.dtype(input_) == dtype) return input_;
  for (const Node* node : nodes_)
    if (analysis.dtype(node->output()) == dtype && is_widened_input(analysis, node->output()))
      return node->output();
  return build::cast(edit, input_, dtype);
}

void apply_largest(Rewriter& rewriter, const Node& site, size_t count,
                   const std::function<Outcome(Match&, Edit&, size_t)>& rewrite) {
  if (count == 0) return;
  static_cast<void>(rewriter.rewrite(site, [&](Match& m, Edit& edit) {
    for (size_t form = count - 1; form > 0; --form)
      if (rewrite(m, edit, form)) return Outcome::ok();
    return rewrite(m, edit, 0);
  }));
}

}  // namespace graft::raising
