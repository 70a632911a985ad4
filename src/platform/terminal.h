#pragma once

#include <optional>

// The terminal behind standard error.
namespace graft {

bool errors_go_to_terminal();

/// Nothing if it does not say.
std::optional<unsigned> terminal_columns();

}  // namespace graft
