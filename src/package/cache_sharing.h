#pragma once

#include <cstdint>

#include "graft/node.h"

namespace graft {

/// Whether a past input and its present output may be one buffer, from best to worst.
enum class Cache : uint8_t {
  /// An operator that is made for it updates it in place, and nothing else looks at it.
  shareable,
  /// Some other operator may update it in place, and the config knows best.
  fixed,
  growing,
};

/// Of an attention's keys or values.
Cache kind_of_cache(const Value& past);

/// Of a convolution's or a recurrence's state.
Cache kind_of_state(const Value& past);

}  // namespace graft
