#include <algorithm>
#include <map>

#include "analysis/analysis.h"
#include "analysis/flags.h"
#include "base/strings.h"
#include "ir/copy.h"
#include "ir/walk.h"
#include "ops/provider_kernels.h"
#include "ops/schema.h"
#include "rewrite/callers.h"
#include "rewrite/engine.h"
#include "rewrite/opset_change.h"
#include "surgeons/lowering/opset_conversion.h"

namespace graft::lowering {
namespace {

// Tries the conversion on a copy. A body may need more than its calls agree on, and a call hides
// the types of its results from the nodes after it.
std::vector<const Function*> functions_in_the_way(Rewriter& rewriter, int64_t target) {
  const Model& model = rewriter.model();
  if (std::ranges::all_of(model.functions, [](const auto& f) { return stands_for_kernel(*f); }))
    return {};
  const std::unique_ptr<Model> copy = copy_of(model);
  Engine engine(*copy, {.exact = rewriter.exact()});
  std::set<const Function*> holders;
  for (const Obstacle& obstacle : convert_nodes(engine, {target}))
    if (obstacle.reason.code == "unproven" || obstacle.reason.code == "not-constant" ||
        obstacle.function)
      holders.insert(obstacle.function);

  std::vector<const Function*> holding, all;
  for (size_t i = 0; i < model.functions.size(); ++i) {
    if (stands_for_kernel(*model.functions[i])) continue;
    all.push_back(model.functions[i].get());
    if (holders.contains(copy->functions[i].get())) holding.push_back(all.back());
  }
  return holding.empty() && !holders.empty() ? all : holding;
}

void inline_what_is_in_the_way(Rewriter& rewriter, int64_t target) {
  for (std::vector<const Function*> functions;
       !(functions = functions_in_the_way(rewriter, target)).empty();) {
    const OpId first(functions[0]->name, functions[0]->domain);
    const std::string others =
        functions.size() > 1 ? text(" and {} more", functions.size() - 1) : "";
    rewriter.warn(text("inlined the function {}{}, as opset {} needs to know more of each call",
                       first, others, target));
    inline_functions(rewriter, functions);
  }
}

[[noreturn]] void refuse_conversion(const std::vector<Obstacle>& obstacles, int64_t target) {
  std::map<std::pair<std::string, std::string>, std::vector<const Obstacle*>> groups;
  int64_t nearest = target;
  for (const Obstacle& each : obstacles) {
    groups[{each.node->op_type, text("{} {}", each.opset, each.reason.code)}].push_back(&each);
    if (std::abs(each.opset - target) > std::abs(nearest - target)) nearest = each.opset;
  }
  std::string message = text("these cannot be converted to opset {}:", target);
  for (const auto& [key, group] : groups) {
    const Obstacle& first = *group.front();
    const Function* function = first.function;
    message +=
        text("\n  {}{}{}: {}", *first.node,
             function ? text(" in the function {}", OpId(function->name, function->domain)) : "",
             group.size() > 1 ? text(" and {} more", group.size() - 1) : "", first.reason.message);
  }
  throw Error(message, text("the model gets as far as opset {}. Nothing was written.", nearest));
}

void convert_or_fail(Rewriter& rewriter, const OpsetGoal& goal) {
  const bool goes_up = rewriter.model().opsets.version() <= goal.opset;
  const std::set<int64_t> versions = opsets_of(rewriter.model());
  for (const int64_t version : versions)
    if (version < 1 || version > newest_known_opset())
      throw Error(text("the model uses opset {}, and graft knows those up to {}", version,
                       newest_known_opset()));
  if (const Outcome flags = check_flags(rewriter.model()); !flags)
    throw Error(flags.reason().message);

  leave_early_ir(rewriter);
  inline_what_is_in_the_way(rewriter, goal.opset);
  if (const auto obstacles = convert_nodes(rewriter, goal); !obstacles.empty())
    refuse_conversion(obstacles, goal.opset);
  settle_versions(rewriter, goal.opset, goes_up);
}

bool gains_a_kernel(Rewriter& rewriter, const OpsetGoal& goal) {
  const int64_t own = rewriter.model().opsets.version();
  const auto gains = [&](const Node* node) {
    return !provider_runs(goal.provider, node->op(), DType::undefined, own) &&
           provider_runs(goal.provider, node->op(), DType::undefined, goal.opset) &&
           is_standard(node->op(), Opsets{{{"", goal.opset}}}) &&
           !is_folded(rewriter.analysis().of(*node));
  };
  return own > goal.opset && std::ranges::any_of(nodes_under_opset(rewriter.model(), own), gains);
}

// Nobody asked for this opset, so it is tried on a copy, and a model that cannot have it stays.
void convert_for_kernels(Rewriter& rewriter, const OpsetGoal& goal) {
  if (!gains_a_kernel(rewriter, goal)) return;
  const auto work = [&](Rewriter& inner) { convert_or_fail(inner, goal); };
  try {
    const std::unique_ptr<Model> copy = copy_of(rewriter.model());
    Engine trial(*copy, {.exact = rewriter.exact()});
    work(trial);
  } catch (const Error& error) {
    std::string reason = error.what();
    for (size_t end = 0; (end = reason.find("\n  ")) != std::string::npos;)
      reason.replace(end, 3, reason[end - 1] == ':' ? " " : "; ");
    rewriter.decline(rewriter.model().graph().sink(), Outcome::declined("opset", reason));
    return;
  }
  run_for_no_provider(rewriter, work);
}

void convert_as_asked(Rewriter& rewriter) {
  const Options& options = rewriter.options();
  const int64_t target = options.get<int64_t>("opset");
  const int64_t own = rewriter.model().opsets.version();
  if (options.get<bool>("for_kernels")) {
    const auto* named = options.find<std::string>("provider");
    convert_for_kernels(rewriter, {target, named ? lowercase(*named) : rewriter.provider()});
  } else if (own > target ? !options.get<bool>("at_least")
                          : own < target || opsets_of(rewriter.model()).size() > 1) {
    convert_or_fail(rewriter, {target});
  }
}

void check_provider_is_known(const OptionValue& value) {
  if (const auto& name = std::get<std::string>(value); !has_kernel_table(lowercase(name)))
    throw UsageError(text("graft knows nothing of the kernels of {}", quote(name)));
}

void check_target(const OptionValue& value) {
  if (const int64_t opset = std::get<int64_t>(value);
      opset < kOldestKnownOpset || opset > newest_known_opset())
    throw UsageError(text("graft converts to the opsets from {} to {}, and not to {}",
                          kOldestKnownOpset, newest_known_opset(), opset));
}

}  // namespace
}  // namespace graft::lowering

namespace graft::surgeons {

Surgeon convert_opset() {
  return {.name = "ConvertOpset",
          .summary =
              "Converts the standard operators to another opset, up or down, and fails with the "
              "names of those that it cannot.",
          .options = {{.name = "opset",
                       .type = OptionType::integer,
                       .default_value = "",
                       .help = "The opset that the model is to have.",
                       .required = true,
                       .validate = lowering::check_target},
                      {"at_least", OptionType::boolean, "false",
                       "Leaves a model of a newer opset as it is."},
                      {"for_kernels", OptionType::boolean, "false",
                       "Goes down only if the provider then has a kernel that it lacks now, and "
                       "declines where it would otherwise fail."},
                      {.name = "provider",
                       .type = OptionType::string,
                       .default_value = "",
                       .help = "The provider of for_kernels. By default, that of the profile.",
                       .validate = lowering::check_provider_is_known}},
          .run = lowering::convert_as_asked};
}

}  // namespace graft::surgeons
