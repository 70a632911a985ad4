#pragma once

namespace graft {

/// What the pipeline has to know of a surgeon before it runs it.
struct SurgeonTraits {};

}  // namespace graft
