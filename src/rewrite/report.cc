#include "graft/report.h"

#include <array>
#include <nlohmann/json.hpp>

namespace graft {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kReportVersion = 1;

Json json_of(const SurgeonReport& surgeon) {
  Json declines = Json::array();
  for (const auto& [site, op, code, message] : surgeon.declines)
    declines.push_back({{"site", site}, {"op", op}, {"code", code}, {"message", message}});
  Json remarks = Json::array();
  for (const auto& [fidelity, code, message, sites] : surgeon.remarks)
    remarks.push_back({{"fidelity", to_string(fidelity)},
                       {"code", code},
                       {"message", message},
                       {"sites", sites}});
  return {{"name", surgeon.name},
          {"applied", surgeon.applied},
          {"declines", declines},
          {"remarks", remarks}};
}

Json json_of(const ModelReport& model) {
  Json surgeons = Json::array();
  for (const SurgeonReport& surgeon : model.surgeons) surgeons.push_back(json_of(surgeon));
  return {{"component", model.component},
          {"surgeons", surgeons},
          {"operators_before", model.operators_before},
          {"operators_after", model.operators_after},
          {"warnings", model.warnings}};
}

}  // namespace

std::string to_string(Fidelity fidelity) {
  constexpr std::array kNames = {"exact", "assumes", "approximate"};
  return kNames.at(static_cast<size_t>(fidelity));
}

std::string to_json(const Report& report) {
  Json models = Json::array();
  for (const ModelReport& model : report.models) models.push_back(json_of(model));
  const Json whole = {{"version", kReportVersion},
                      {"input", report.input},
                      {"output", report.output},
                      {"target", report.target},
                      {"models", models},
                      {"files_written", report.files_written},
                      {"bytes_written", report.bytes_written},
                      {"warnings", report.warnings}};
  return whole.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace graft
