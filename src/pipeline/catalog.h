#pragma once

#include <string>
#include <vector>

#include "graft/surgeon.h"

namespace graft {

/// These surgeons with their options, and all targets, as JSON.
std::string catalog_json(const std::vector<const Surgeon*>& surgeons);

}  // namespace graft
