#pragma once

namespace graft::cli {

/// Sets the process's allocator up for graphs of millions of small objects.
void tune_allocator();

}  // namespace graft::cli
