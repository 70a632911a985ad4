#pragma once

#include "graft/report.h"

namespace graft::cli {

/// The summary goes to standard output, and warnings to standard error.
void print_summary(const Report& report);

}  // namespace graft::cli
