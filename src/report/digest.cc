#include "report/digest.h"

#include <algorithm>
#include <sstream>

#include "graft/text.h"

namespace graft {
namespace {

std::string without_names(const std::string& message) {
  std::string rest;
  bool quoted = false;
  for (size_t at = 0; at < message.size(); ++at) {
    if (quoted && message[at] == '\\') {
      ++at;
    } else if (message[at] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      rest += message[at];
    }
  }
  return rest;
}

void merge(SurgeonReport& known, const SurgeonReport& later) {
  known.applied += later.applied;
  known.declines = later.declines;
  if (later.stage.empty()) known.stage.clear();
  std::ranges::copy(later.weights, std::back_inserter(known.weights));
  if (known.examples.empty()) known.examples = later.examples;
  for (const Remark& remark : later.remarks) {
    const auto same = std::ranges::find(known.remarks, remark.message, &Remark::message);
    if (same == known.remarks.end()) {
      known.remarks.push_back(remark);
    } else {
      same->sites += remark.sites;
    }
  }
}

}  // namespace

std::vector<SurgeonReport> merged_surgeons(const ModelReport& model) {
  std::vector<SurgeonReport> merged;
  for (const SurgeonReport& surgeon : model.surgeons) {
    const auto known = std::ranges::find(merged, surgeon.name, &SurgeonReport::name);
    if (known == merged.end()) {
      merged.push_back(surgeon);
    } else {
      merge(*known, surgeon);
    }
  }
  return merged;
}

std::string_view DeclineGroup::kind() const {
  if (first.code == "unproven") return "unproven";
  return first.code == "near-miss" ? "near miss" : "declined";
}

std::vector<DeclineGroup> grouped(const std::vector<Decline>& declines) {
  std::vector<DeclineGroup> groups;
  std::map<std::string, size_t> positions;
  for (const Decline& decline : declines) {
    const auto [entry, is_new] = positions.try_emplace(
        text("{} {} {}", decline.op, decline.code, without_names(decline.message)), groups.size());
    if (is_new) groups.push_back({decline, 0});
    ++groups[entry->second].count;
  }
  return groups;
}

std::string kind_of(const Remark& remark) {
  return remark.fidelity == Fidelity::exact ? "limit" : to_string(remark.fidelity);
}

Coverage coverage_of(const ModelReport& model) {
  Coverage coverage;
  for (const Check& check : model.checks) {
    if (check.surgeon.empty()) {
      coverage.whole = &check;
    } else if (check.verdict == Check::Verdict::not_run) {
      coverage.unchecked += check.sites;
    } else {
      (check.verdict == Check::Verdict::same ? coverage.same : coverage.approximate) += check.sites;
      ++coverage.regions_run;
    }
  }
  if (coverage.whole && coverage.whole->verdict == Check::Verdict::same) {
    coverage.through_whole = std::exchange(coverage.unchecked, 0);
    coverage.same += coverage.through_whole;
  }
  return coverage;
}

std::vector<std::string> verification_notes(const ModelReport& model) {
  std::vector<std::string> notes;
  for (const Check& check : model.checks) {
    if (check.verdict == Check::Verdict::not_run) continue;
    std::istringstream lines(check.message);
    for (std::string note; std::getline(lines, note);)
      if (std::ranges::count(notes, note) == 0) notes.push_back(note);
  }
  return notes;
}

size_t total(const std::map<std::string, size_t>& counts) {
  size_t sum = 0;
  for (const auto& [name, count] : counts) sum += count;
  return sum;
}

std::string counted(size_t count, std::string_view noun) {
  return text("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace graft
