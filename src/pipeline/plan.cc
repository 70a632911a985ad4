#include "pipeline/plan.h"

#include <algorithm>

#include "graft/observer.h"
#include "ir/strings.h"
#include "ir/walk.h"
#include "pipeline/assumptions.h"
#include "pipeline/targets.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

// A profile's steps are a list of what may help, so only surgeons asked for by name must all act.
void require_changes(const Plan& plan, const ModelReport& report) {
  const auto acted = [](const SurgeonReport& surgeon) { return surgeon.applied > 0; };
  if (plan.target && std::ranges::any_of(report.surgeons, acted)) return;
  for (const SurgeonReport& surgeon : report.surgeons) {
    if (acted(surgeon)) continue;
    const Decline* first = surgeon.declines.empty() ? nullptr : &surgeon.declines.front();
    throw Error(
        text("{} changed nothing, and --strict forbids that", surgeon.name),
        first ? text("it declined {} [{}]: {}", quote(first->site), first->code, first->message)
              : "nothing in the model matches it");
  }
}

}  // namespace

Plan make_plan(const ApplyOptions& options) {
  if (!options.execution_provider.empty() && !options.surgeons.empty())
    throw UsageError("give either surgeons or an execution provider, not both");
  if (options.execution_provider.empty() && !options.device.empty())
    throw UsageError("a device needs an execution provider");
  if (const std::string padding = lowercase(options.padding);
      !padding.empty() && padding != "any" && padding != "right")
    throw UsageError(text("there is no padding {}", quote(options.padding)),
                     suggest(padding, {"any", "right"}));

  Plan plan;
  if (!options.execution_provider.empty())
    plan.target = &find_target(options.execution_provider, options.device);
  const Registry& registry = options.registry ? *options.registry : Registry::builtin();
  for (SurgeonRequest request :
       plan.target ? parse_surgeon_list(plan.target->surgeons) : options.surgeons) {
    const Surgeon& surgeon = registry.find(request.name);
    const bool takes_padding =
        std::ranges::count(surgeon.options, "padding", &OptionSpec::name) > 0;
    if (takes_padding && !options.padding.empty() &&
        (plan.target || !request.options.contains("padding")))
      request.options["padding"] = options.padding;
    plan.steps.push_back({&surgeon, Options(surgeon.name, surgeon.options, request.options)});
  }
  return plan;
}

ModelReport run_plan(const Plan& plan, Model& model, const ApplyOptions& options) {
  ModelReport report;
  report.operators_before = count_operators(model);
  if (options.observer) options.observer->before_surgery(model);
  Engine engine(model, {options.exact, std::string(plan.target ? plan.target->provider : ""),
                        options.observer});
  for (const Plan::Step& step : plan.steps)
    report.surgeons.push_back(engine.run(*step.surgeon, step.options));
  report.warnings = engine.finish();
  if (options.strict) require_changes(plan, report);
  record_assumptions(model, report.surgeons);
  report.operators_after = count_operators(model);
  if (options.observer) options.observer->after_surgery(model, report);
  return report;
}

}  // namespace graft
