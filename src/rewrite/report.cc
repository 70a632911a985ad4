#include "graft/report.h"

#include <array>

#include "base/json.h"

namespace graft {
namespace {

constexpr int kReportVersion = 1;

Json json_of(const std::vector<Example::Step>& steps) {
  Json list = Json::array();
  for (const auto& [op, inputs, outputs, details] : steps)
    list.push_back({{"op", op}, {"inputs", inputs}, {"outputs", outputs}, {"details", details}});
  return list;
}

Json json_of(const Check& check) {
  const bool measured = check.verdict != Check::Verdict::not_run;
  return {{"surgeon", check.surgeon},
          {"site", check.site},
          {"sites", check.sites},
          {"verdict", to_string(check.verdict)},
          {"error", measured ? Json(check.error) : Json()},
          {"tolerance", measured ? Json(check.tolerance) : Json()},
          {"message", check.message}};
}

Json json_of(const RoundedWeight& weight) {
  return {{"name", weight.name},
          {"elements", weight.elements},
          {"bits", weight.bits},
          {"block_size", weight.block_size},
          {"bytes_before", weight.bytes_before},
          {"bytes_after", weight.bytes_after},
          {"error", weight.measure_error ? weight.measure_error() : weight.error},
          {"output_error", weight.output_error ? Json(*weight.output_error) : Json()}};
}

Json json_of(const SurgeonReport& surgeon) {
  Json examples = Json::array();
  for (const auto& [site, before, after] : surgeon.examples)
    examples.push_back({{"site", site}, {"before", json_of(before)}, {"after", json_of(after)}});
  Json declines = Json::array();
  for (const auto& [site, op, code, message] : surgeon.declines)
    declines.push_back({{"site", site}, {"op", op}, {"code", code}, {"message", message}});
  Json remarks = Json::array();
  for (const auto& [fidelity, code, message, sites] : surgeon.remarks)
    remarks.push_back({{"fidelity", to_string(fidelity)},
                       {"code", code},
                       {"message", message},
                       {"sites", sites}});
  Json entry = {{"name", surgeon.name}, {"applied", surgeon.applied}, {"declines", declines},
                {"remarks", remarks},   {"stage", surgeon.stage},     {"examples", examples}};
  for (const RoundedWeight& weight : surgeon.weights) entry["weights"].push_back(json_of(weight));
  return entry;
}

Json json_of(const ModelReport& model) {
  Json surgeons = Json::array();
  for (const SurgeonReport& surgeon : model.surgeons) surgeons.push_back(json_of(surgeon));
  Json checks = Json::array();
  for (const Check& check : model.checks) checks.push_back(json_of(check));
  return {{"component", model.component},
          {"surgeons", surgeons},
          {"operators_before", model.operators_before},
          {"operators_after", model.operators_after},
          {"weight_bytes_before", model.weight_bytes_before},
          {"weight_bytes_after", model.weight_bytes_after},
          {"checks", checks},
          {"warnings", model.warnings}};
}

}  // namespace

std::string to_string(Fidelity fidelity) {
  constexpr std::array kNames = {"exact", "assumes", "approximate"};
  return kNames.at(static_cast<size_t>(fidelity));
}

std::string to_string(Check::Verdict verdict) {
  constexpr std::array kNames = {"same", "approximate", "not-run"};
  return kNames.at(static_cast<size_t>(verdict));
}

std::string to_json(const Report& report) {
  Json models = Json::array();
  for (const ModelReport& model : report.models) models.push_back(json_of(model));
  Json whole = {{"version", kReportVersion},
                {"input", report.input},
                {"output", report.output},
                {"target", report.target},
                {"models", models},
                {"files_written", report.files_written},
                {"bytes_written", report.bytes_written},
                {"warnings", report.warnings}};
  if (!report.differences.empty()) whole["differences"] = report.differences;
  return dump_json(whole, 2) + "\n";
}

}  // namespace graft
