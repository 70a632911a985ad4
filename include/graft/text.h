#pragma once

#include "graft/format.h"
#include "graft/node.h"

// Lets `text` take values and nodes.
namespace graft {

/// The value's name, quoted.
std::string to_string(const Value* value);
/// The node's operator and its quoted name, or else that of its first output.
std::string to_string(const Node& node);

}  // namespace graft
