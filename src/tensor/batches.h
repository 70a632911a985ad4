#pragma once

#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/vector_kernels.h"

// How the kernels give the vector loops the counts that they take.
namespace graft {

/// So many elements of several types fit the fastest cache together.
inline constexpr size_t kBatch = 1024;

/// Room for a batch of elements of any type.
struct alignas(64) Batch {
  std::array<char, kBatch * sizeof(double)> bytes;

  template <class Element>
  Element* as() {
    return reinterpret_cast<Element*>(bytes.data());
  }
};

struct PackedInput {
  const void* data;
  int bits;
};

/// Calls `loop(inputs, out, count)` on batches whose counts are multiples of `step`. The elements
/// that are left over are copied, and filled up with zeros.
template <size_t kInputs, class Loop>
void in_batches(const std::array<PackedInput, kInputs>& inputs, void* out, int out_bits,
                size_t count, size_t step, Loop loop) {
  const auto bytes_of = [](size_t elements, int bits) {
    return (elements * static_cast<size_t>(bits) + 7) / 8;
  };
  std::array<const void*, kInputs> from;
  for (size_t done = 0, size = 0; done < count; done += size) {
    for (size_t i = 0; i < kInputs; ++i)
      from[i] = static_cast<const char*>(inputs[i].data) + bytes_of(done, inputs[i].bits);
    void* to = static_cast<char*>(out) + bytes_of(done, out_bits);
    size = std::min(kBatch, (count - done) / step * step);
    if (size > 0) {
      loop(from, to, size);
      continue;
    }
    size = count - done;
    std::array<Batch, kInputs + 1> padded;
    for (size_t i = 0; i < kInputs; ++i) {
      std::memset(&padded[i], 0, bytes_of(step, inputs[i].bits));
      from[i] = std::memcpy(&padded[i], from[i], bytes_of(size, inputs[i].bits));
    }
    loop(from, static_cast<void*>(&padded.back()), step);
    const size_t bytes = bytes_of(size, out_bits);
    if (const size_t used = size * static_cast<size_t>(out_bits) % 8)
      padded.back().template as<uint8_t>()[bytes - 1] &= static_cast<uint8_t>((1U << used) - 1);
    std::memcpy(to, &padded.back(), bytes);
  }
}

}  // namespace graft
