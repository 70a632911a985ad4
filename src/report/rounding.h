#pragma once

#include <string>
#include <vector>

#include "graft/report.h"
#include "report/markup.h"

// What the summary and the page say of quantised weights.
namespace graft {

/// Whether the size of the model's weights is news.
bool changes_precision(const ModelReport& model);

/// Their bits, and the worst of them.
std::string rounding_lines(const std::vector<RoundedWeight>& weights);

/// A bar for each weight's error, in the order of the layers. Nothing if none was rounded.
Markup rounding_section(const ModelReport& model);

}  // namespace graft
