#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "graft/surgeon.h"

// Where Olive's surgeons and graft's differ in more than their results.
namespace graft {

/// `Registry::find`, which also explains the names of Olive's that graft does not offer.
const Surgeon& find_surgeon(const Registry& registry, std::string_view name);

/// The options that a config gives a surgeon, read as Olive reads them: with its defaults, and with
/// a warning for an unknown one. `padding` replaces Olive's default, unless it is empty.
OptionTexts options_from_config(const Surgeon& surgeon, const OptionTexts& given,
                                const std::string& padding, std::vector<std::string>& warnings);

}  // namespace graft
