#pragma once

#include <functional>
#include <vector>

#include "surgeons/weights/settings.h"

// `QuantizeWeights` where its option `formats` says how each weight is to be stored.
namespace graft::weights {

/// Adds `formats` and the options that go with it.
std::vector<OptionSpec> with_rule_options(std::vector<OptionSpec> specs);

bool has_format_rules(const Options& options);

/// `quantize` is the whole surgeon. It makes the copy of the model that writes text to calibrate
/// on.
void quantize_by_rules(Rewriter& rewriter, const std::function<void(Rewriter&)>& quantize);

}  // namespace graft::weights
