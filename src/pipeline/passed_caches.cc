#include "pipeline/passed_caches.h"

#include <algorithm>
#include <string>
#include <vector>

#include "base/json.h"

namespace graft {
namespace {

constexpr const char* kPortsOption = "also_convert";

void convert_all_caches(Step& step) {
  if (std::ranges::count(step.surgeon->options, kPortsOption, &OptionSpec::name) == 0 ||
      step.options.get<std::string>("convert_io") != "caches")
    return;
  std::vector<std::string> ports = {"*.key", "*.value"};
  if (const auto* named = step.options.find<std::vector<std::string>>(kPortsOption))
    ports.insert(ports.end(), named->begin(), named->end());
  step.given[kPortsOption] = dump_json(ports);
  step.options = Options(step.surgeon->name, step.surgeon->options, step.given);
}

}  // namespace

StepGroups with_all_caches_converted(const StepGroups& groups, const Model& decoder,
                                     std::list<StepGroup>& storage) {
  if (std::ranges::none_of(decoder.graph().sink().inputs(),
                           [](const Value* output) { return output->name.ends_with(".key"); }))
    return groups;
  StepGroups adjusted;
  for (const StepGroup* group : groups) {
    adjusted.push_back(&storage.emplace_back(*group));
    std::ranges::for_each(storage.back().steps, convert_all_caches);
  }
  return adjusted;
}

}  // namespace graft
