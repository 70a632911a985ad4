#pragma once

#include <filesystem>
#include <map>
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

/// By component. The entry without a name is for a lone model, or for the package itself.
using Overviews = std::map<std::string, Overview>;

/// Of a model file or a package folder.
Overviews overviews_of(const std::filesystem::path& path);

/// The rows that differ, described as "before -> after".
Overview differences(const Overview& before, const Overview& after);
/// Throws `UsageError` if only one of the two is a package.
Overviews differences(const Overviews& before, const Overviews& after);

}  // namespace graft
