#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <string>
#include <string_view>

#include "graft/format.h"

namespace graft {

/// A 128-bit hash of the bytes that are added.
class Digest {
 public:
  Digest() { XXH3_128bits_reset(&state_); }

  void add(std::string_view bytes) { XXH3_128bits_update(&state_, bytes.data(), bytes.size()); }

  /// With its length, so that it cannot run into the next.
  void add_field(std::string_view bytes) {
    const uint64_t size = bytes.size();
    XXH3_128bits_update(&state_, &size, sizeof(size));
    add(bytes);
  }

  std::string hex() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return text("{:016x}{:016x}", hash.high64, hash.low64);
  }

 private:
  XXH3_state_t state_{};
};

}  // namespace graft
