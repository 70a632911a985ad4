#include "pipeline/surgery.h"

#include <algorithm>
#include <cctype>

#include "graft/observer.h"
#include "ir/walk.h"
#include "package/targets.h"
#include "pipeline/shortfalls.h"
#include "rewrite/assumptions.h"
#include "rewrite/engine.h"

namespace graft {
namespace {

constexpr const char* kNodeMerger = "DeduplicateNodes";
constexpr const char* kInitializerMerger = "DeduplicateSubgraphInitializers";

// A dimension may be an expression, such as "past + sequence".
bool mentions(std::string_view dim, std::string_view name) {
  const auto is_in_word = [&](size_t at) {
    return at < dim.size() && (std::isalnum(static_cast<unsigned char>(dim[at])) || dim[at] == '_');
  };
  for (size_t at = dim.find(name); at != std::string_view::npos; at = dim.find(name, at + 1))
    if ((at == 0 || !is_in_word(at - 1)) && !is_in_word(at + name.size())) return true;
  return false;
}

// One that was fixed before counts too, so that a second run changes nothing.
bool has_dimension(const Model& model, const std::string& name) {
  for (const auto& [key, value] : model.metadata)
    if (key == "graft.fixed." + name) return true;
  const Graph& graph = model.graph();
  const auto is_in = [&](const Declaration& declared) {
    return declared.type.shape && std::ranges::any_of(*declared.type.shape, [&](const Dim& dim) {
             return mentions(to_string(dim), name);
           });
  };
  return std::ranges::any_of(graph.output_declarations, is_in) ||
         std::ranges::any_of(graph.inputs(), is_in, &Value::declared);
}

}  // namespace

std::unique_ptr<Model> Surgery::read(const std::string& path,
                                     const std::vector<const Part*>& parts) {
  std::set<std::string> planned;
  for (const Part* part : parts)
    for (const Step& step : part->steps) planned.insert(step.surgeon->name);
  ReadOptions options;
  if (planned.contains(kNodeMerger) || planned.contains(kInitializerMerger))
    options.on_duplicate = [&](const std::string& name, bool is_initializer) {
      const std::string merger = is_initializer ? kInitializerMerger : kNodeMerger;
      if (!planned.contains(merger))
        throw Error(text("{} is defined twice", quote(name)), text("add the surgeon {}", merger));
      ++done_by_reader_[merger];
    };
  return read_model(path, options);
}

// Each component has some of a package's dimensions.
std::map<std::string, int64_t> Surgery::sizes_for(const Model& model, bool is_component) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, size] : options_.fixed_dims) {
    if (is_component && !has_dimension(model, name)) continue;
    sizes[name] = size;
    dims_fixed_.insert(name);
  }
  return sizes;
}

void Surgery::run_steps(const std::vector<const Step*>& steps, Model& model, Result& result) {
  for (auto step = steps.begin(); step != steps.end();) {
    const std::string& provider = (*step)->provider;
    Engine engine(model, {options_.exact, provider, options_.observer});
    for (; step != steps.end() && (*step)->provider == provider; ++step) {
      SurgeonReport& report =
          result.report.surgeons.emplace_back(engine.run(*(*step)->surgeon, (*step)->options));
      report.stage = (*step)->stage;
      if (const auto done = done_by_reader_.extract(report.name)) report.applied += done.mapped();
      if (report.applied == 0) continue;
      result.changed = true;
      result.interface.update(model.graph());
    }
    std::ranges::move(engine.finish(), std::back_inserter(result.report.warnings));
  }
}

Surgery::Result Surgery::run(Model& model, const std::string& component,
                             const std::vector<const Part*>& parts) {
  std::vector<const Step*> steps;
  std::optional<Step> fixing;
  if (const auto sizes = sizes_for(model, !component.empty()); !sizes.empty())
    steps.push_back(&fixing.emplace(fixing_step(options_, sizes)));
  const size_t first_planned = steps.size();
  for (const Part* part : parts)
    for (const Step& step : part->steps) steps.push_back(&step);

  Result result{{}, InterfaceChanges(model.graph())};
  ModelReport& report = result.report;
  report.component = component;
  report.operators_before = count_operators(model);
  if (options_.observer) options_.observer->before_surgery(model);
  run_steps(steps, model, result);
  for (size_t i = first_planned; i < steps.size(); ++i) count(*steps[i], report.surgeons[i]);
  record_assumptions(model, report.surgeons);
  report.operators_after = count_operators(model);
  if (std::ranges::count(steps, Step::Origin::profile, &Step::origin) > 0)
    warn_of_shortfalls(*plan_.target, model, report);
  if (options_.observer) options_.observer->after_surgery(model, report);
  return result;
}

void Surgery::count(const Step& step, const SurgeonReport& report) {
  auto tally = std::ranges::find(tallies_, &step, &Tally::step);
  if (tally == tallies_.end()) tally = tallies_.insert(tally, {&step});
  tally->applied += report.applied;
  if (tally->first_decline.empty() && !report.declines.empty())
    tally->first_decline = describe_declines(report);
}

void Surgery::finish() const {
  for (const auto& [name, size] : options_.fixed_dims)
    if (!dims_fixed_.contains(name))
      throw Error(text("no component has a dimension {}", quote(name)),
                  "graft inspect shows the dimensions of each");
  if (!options_.strict) return;

  const auto refuse = [](const std::string& what, const std::string& decline) {
    return Error(text("{} changed nothing, and --strict forbids that", what),
                 decline.empty() ? "nothing in the model matches it" : decline);
  };
  // A profile lists what may help, so it is enough that one of its steps does.
  std::optional<Tally> profile;
  for (const Tally& tally : tallies_) {
    if (tally.step->origin == Step::Origin::request && tally.applied == 0)
      throw refuse(tally.step->surgeon->name, tally.first_decline);
    if (tally.step->origin != Step::Origin::profile) continue;
    if (!profile) profile = Tally{tally.step};
    profile->applied += tally.applied;
    if (profile->first_decline.empty()) profile->first_decline = tally.first_decline;
  }
  if (profile && profile->applied == 0)
    throw refuse(text("the {} profile", plan_.target->provider), profile->first_decline);
}

}  // namespace graft
