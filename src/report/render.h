#pragma once

#include <filesystem>
#include <string>

#include "graft/report.h"

namespace graft {

/// What `graft apply` prints, less the warnings. `explain` adds the reason for each decline.
std::string summary_of(const Report& report, bool explain = false);

/// One page that needs no other file and runs no script.
std::string to_html(const Report& report);

/// Throws `UsageError` unless the path ends in .json or .html. Call it before the work.
void check_report_path(const std::filesystem::path& path);

/// In the format that the path's extension names.
void write_report(const Report& report, const std::filesystem::path& path);

}  // namespace graft
