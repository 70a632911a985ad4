#pragma once

#include <string>

#include "graft/report.h"

namespace graft {

/// What `graft apply` prints, less the warnings. `explain` adds the reason for each decline.
std::string summary_of(const Report& report, bool explain = false);

/// One page that needs no other file and runs no script.
std::string to_html(const Report& report);

}  // namespace graft
