#pragma once

#include <vector>

#include "graft/report.h"
#include "report/markup.h"

namespace graft {

/// An SVG picture of the steps, with the values that enter at the top and leave at the bottom.
Markup draw(const std::vector<Example::Step>& steps);

}  // namespace graft
