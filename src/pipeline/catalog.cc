#include "pipeline/catalog.h"

#include "base/json.h"
#include "graft/apply.h"
#include "pipeline/profiles.h"

namespace graft {
namespace {

Json json_of(const Surgeon& surgeon) {
  Json options = Json::array();
  for (const OptionSpec& spec : surgeon.options) {
    options.push_back({{"name", spec.name},
                       {"type", to_string(spec.type)},
                       {"default", spec.default_value.empty() ? Json() : Json(spec.default_value)},
                       {"required", spec.required},
                       {"choices", spec.choices},
                       {"help", spec.help}});
  }
  return {{"name", surgeon.name},
          {"aliases", surgeon.aliases},
          {"summary", surgeon.summary},
          {"options", options},
          {"declines", surgeon.declines}};
}

Json steps_of(std::string_view surgeons) {
  Json steps = Json::array();
  for (const auto& [name, options] : parse_surgeon_list(surgeons))
    steps.push_back({{"name", name}, {"options", Json(options)}});
  return steps;
}

Json json_of(const Target& target) {
  Json stages = Json::array();
  for (const Stage& stage : stages_of(target))
    stages.push_back({{"name", stage.name.empty() ? "profile" : stage.name},
                      {"surgeons", steps_of(stage.surgeons)}});
  return {{"execution_provider", target.provider},
          {"runtime_name", target.runtime_name},
          {"device", target.device},
          {"surgeons", steps_of(target.surgeons)},
          {"stages", stages}};
}

}  // namespace

std::string catalog_json(const std::vector<const Surgeon*>& surgeons) {
  Json all = {{"surgeons", Json::array()}, {"targets", Json::array()}};
  for (const Surgeon* surgeon : surgeons) all["surgeons"].push_back(json_of(*surgeon));
  for (const Target& target : all_targets()) all["targets"].push_back(json_of(target));
  return dump_json(all, 2) + "\n";
}

}  // namespace graft
