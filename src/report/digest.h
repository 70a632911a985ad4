#pragma once

#include <map>
#include <string>
#include <vector>

#include "graft/report.h"

// What the summary and the page both say of a report.
namespace graft {

/// One entry for each surgeon, however often it ran. Its declines are those of its last run.
std::vector<SurgeonReport> merged_surgeons(const ModelReport& model);

/// Declines that differ only in the names that they mention.
struct DeclineGroup {
  Decline first;
  size_t count;

  /// "unproven" if the condition may hold but was not proved, "near miss", or "declined".
  std::string_view kind() const;
};

std::vector<DeclineGroup> grouped(const std::vector<Decline>& declines);

/// "assumes", "approximate", or "limit" for an exact rewrite whose kernel refuses some inputs.
std::string kind_of(const Remark& remark);

/// How many rewrites verification found the same, found approximate and did not check.
struct Coverage {
  size_t same = 0;
  size_t approximate = 0;
  size_t unchecked = 0;
  /// Of `same`, those that only the check of the whole model covers.
  size_t through_whole = 0;
  size_t regions_run = 0;
  const Check* whole = nullptr;
};

Coverage coverage_of(const ModelReport& model);

/// The lines of the messages of the checks that ran, each once.
std::vector<std::string> verification_notes(const ModelReport& model);

size_t total(const std::map<std::string, size_t>& counts);

/// Such as "1 site" or "2 sites".
std::string counted(size_t count, std::string_view noun);

}  // namespace graft
