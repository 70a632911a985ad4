#include "surgeons/precision/explanations.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "ir/walk.h"
#include "ops/type_variables.h"

namespace graft::precision {
namespace {

constexpr std::pair<Reason, std::string_view> kCodes[] = {
    {Reason::position, "position"},
    {Reason::statistic, "statistic"},
    {Reason::carried, "carried"},
    {Reason::quantised, "quantised"},
    {Reason::out_of_range, "out-of-range"},
    {Reason::excluded, "excluded"},
    {Reason::already_mixed, "already-mixed"},
    {Reason::no_kernel, "no-kernel"},
    {Reason::unknown_operator, "unknown-operator"},
};

std::string message_of(const Step& step, const Cause& cause, const Wishes& wishes) {
  const DType to = wishes.to;
  switch (cause.reason) {
    case Reason::position:
      return text("{} is a position, an angle or a count, which {} would round too coarsely",
                  cause.origin, to);
    case Reason::statistic:
      return text("{} is a sum, a square or an exponential, which {} could overflow or round away",
                  cause.origin, to);
    case Reason::carried:
      return text("a loop carries {}, so its rounding errors would add up", cause.origin);
    case Reason::quantised:
      return "it works on quantised values, and a runtime fuses it with their scales";
    case Reason::out_of_range:
      return cause.magnitude == 0
                 ? text("the input {} may be a mask, with numbers beyond the range of {}",
                        cause.origin, to)
                 : text("{} has a magnitude of {:.3g}, which is out of the range of {}",
                        cause.origin, cause.magnitude, to);
    case Reason::overflow:
      return text("{} reached {:.3g} on the feeds, which is too much for {}", cause.origin,
                  cause.magnitude, to);
    case Reason::excluded:
      return "the options exclude it";
    case Reason::already_mixed:
      return "the model mostly computes in 16 bits, so its float32 is taken to be deliberate";
    case Reason::no_kernel:
      return std::ranges::count(step.permitted, to) > 0
                 ? text("the {} provider has no {} kernel for it", wishes.provider, to)
                 : text("it cannot be given {} in opset {}", to,
                        step.node->graph().opsets().version());
    case Reason::unknown_operator:
      return "graft does not know which types it takes";
    case Reason::none:
    case Reason::weights_only:
      break;
  }
  return {};
}

void warn_of_functions(Rewriter& rewriter, const FloatFlow& flow) {
  std::set<std::pair<std::string_view, std::string_view>> functions;
  for (const auto& function : flow.analysis().model().functions)
    functions.emplace(function->domain, function->name);
  const auto calls = std::ranges::count_if(flow.steps(), [&](const Step& step) {
    return step.kind == Step::Kind::unknown &&
           functions.contains({step.node->domain, step.node->op_type});
  });
  if (calls > 0)
    rewriter.warn(
        text("the model's own functions keep their types, at {} of its nodes; to convert them too, "
             "run InlineModelLocalFunctions first",
             calls));
}

void warn_of_defaults(Rewriter& rewriter, const FloatFlow& flow, const TypePlan& plan, DType to) {
  const std::set<std::string> converted(plan.converted_ports.begin(), plan.converted_ports.end());
  std::vector<std::string> names;
  for (const Value* input : flow.main().inputs())
    if (const Tensor* held = input->initializer();
        held && !stored_tensor(input) && is_working_float(held->dtype()) && held->dtype() != to &&
        held->size() > kLargestCopiedConstant && !converted.contains(input->name))
      names.push_back(input->name);
  if (!names.empty())
    rewriter.warn(
        text("weights that are also inputs keep their types: {}; to convert them, run "
             "RemoveInitializerFromInputs first",
             some_names(names)));
}

}  // namespace

std::vector<std::string> decline_codes() {
  std::vector<std::string> codes;
  for (const auto& [reason, code] : kCodes) codes.emplace_back(code);
  return codes;
}

std::string some_names(const std::vector<std::string>& names) {
  constexpr size_t kMostNamed = 3;
  std::vector<std::string> quoted;
  for (size_t i = 0; i < std::min(names.size(), kMostNamed); ++i) quoted.push_back(quote(names[i]));
  return join(quoted) +
         (names.size() > kMostNamed ? text(" and {} more", names.size() - kMostNamed) : "");
}

void explain_plan(Rewriter& rewriter, const FloatFlow& flow, const Wishes& wishes,
                  const TypePlan& plan) {
  std::set<const Node*> declined;
  bool lacks_kernels = false;
  for (const Step& step : flow.steps()) {
    const Cause& cause = plan.causes[flow.index_of(step)];
    const Reason reason = cause.reason == Reason::overflow ? Reason::out_of_range : cause.reason;
    const auto* code =
        std::ranges::find(kCodes, reason, &std::pair<Reason, std::string_view>::first);
    if (code == std::end(kCodes) || !declined.insert(step.node).second) continue;
    lacks_kernels = lacks_kernels || cause.reason == Reason::no_kernel;
    rewriter.decline(*step.node,
                     Outcome::declined(std::string(code->second), message_of(step, cause, wishes)));
  }
  if (lacks_kernels && !plan.computes_in_new_type && !wishes.provider.empty())
    rewriter.warn(
        text("the {} provider cannot compute this model in {}, so only its weights are "
             "stored in that type",
             wishes.provider, wishes.to));
  if (!plan.kept_ports.empty())
    rewriter.warn(text("{} cannot hold the numbers of {}, which is why the type stays", wishes.to,
                       some_names(plan.kept_ports)));
  warn_of_functions(rewriter, flow);
  warn_of_defaults(rewriter, flow, plan, wishes.to);
}

}  // namespace graft::precision
