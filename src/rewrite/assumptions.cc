#include "rewrite/assumptions.h"

#include <algorithm>
#include <set>

#include "base/json.h"
#include "graft/error.h"

namespace graft {
namespace {

using Entry = std::pair<std::string, std::string>;

constexpr const char* kKey = "graft.assumptions";

Json read_entries(const Model& model) {
  const auto stored = std::ranges::find(model.metadata, kKey, &Entry::first);
  if (stored == model.metadata.end()) return Json::array();
  Json entries = try_parse_json(stored->second).value_or(Json());
  const auto is_entry = [](const Json& entry) {
    return std::ranges::all_of(
        std::array{"surgeon", "fidelity", "code", "message"},
        [&](const char* key) { return entry.contains(key) && entry[key].is_string(); });
  };
  if (!entries.is_array() || !std::all_of(entries.begin(), entries.end(), is_entry))
    throw Error("the model's graft.assumptions metadata is not a list that graft wrote",
                "remove that entry");
  return entries;
}

}  // namespace

void record_assumptions(Model& model, const std::vector<SurgeonReport>& surgeons) {
  std::vector<Json> added;
  for (const SurgeonReport& surgeon : surgeons)
    for (const Remark& remark : surgeon.remarks)
      if (remark.fidelity != Fidelity::exact)
        added.push_back({{"surgeon", surgeon.name},
                         {"fidelity", to_string(remark.fidelity)},
                         {"code", remark.code},
                         {"message", remark.message}});
  if (added.empty()) return;

  Json entries = read_entries(model);
  std::set<std::string> known;
  for (const Json& entry : entries) known.insert(dump_json(entry));
  for (Json& entry : added)
    if (known.insert(dump_json(entry)).second) entries.push_back(std::move(entry));
  auto stored = std::ranges::find(model.metadata, kKey, &Entry::first);
  if (stored == model.metadata.end()) stored = model.metadata.insert(stored, {kKey, ""});
  stored->second = dump_json(entries);
}

std::vector<SurgeonReport> recorded_assumptions(const Model& model) {
  std::vector<SurgeonReport> reports;
  for (const Json& entry : read_entries(model)) {
    const bool assumes = entry["fidelity"] == to_string(Fidelity::assumes);
    const Remark remark{assumes ? Fidelity::assumes : Fidelity::approximate, entry["code"],
                        entry["message"]};
    reports.push_back({.name = entry["surgeon"], .remarks = {remark}});
  }
  return reports;
}

}  // namespace graft
