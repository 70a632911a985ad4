#pragma once

#include <string>
#include <utility>
#include <vector>

#include "graft/model.h"

namespace graft {

/// What `inspect` shows of a model: titled lists of names with a description each.
struct OverviewSection {
  std::string title;
  std::vector<std::pair<std::string, std::string>> rows;
};

using Overview = std::vector<OverviewSection>;

/// Reads no weights.
Overview overview_of(const Model& model);

/// The rows that differ, described as "before -> after".
Overview differences(const Overview& before, const Overview& after);

}  // namespace graft
