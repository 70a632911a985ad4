#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/storage.h"

// Large tensors never pass through protobuf. On the way in their bytes are stepped over, on the
// way out they are spliced in, and in between a short placeholder stands in their `raw_data`.
namespace graft::wire {

/// Tensors below this size are cheaper to hold than to refer to.
inline constexpr uint64_t kLargeBytes = 4096;
inline constexpr uint64_t kLargestMessage = INT32_MAX;

/// The fields of `TensorProto` whose bytes are those of the tensor.
inline constexpr uint32_t kRawData = 9;
inline constexpr uint32_t kFloatData = 4;
inline constexpr uint32_t kDoubleData = 10;

struct Blob {
  std::shared_ptr<const Storage> storage;
  uint64_t length = 0;
  uint32_t field = kRawData;
};

/// The tensor bytes that placeholders stand for.
class Blobs {
 public:
  Blobs();

  /// Returns the placeholder.
  std::string add(Blob blob);
  /// Null if `raw_data` is not one of these placeholders.
  const Blob* find(std::string_view raw_data) const;
  bool any_within(std::string_view serialized) const;
  uint64_t total_bytes() const;

 private:
  std::string nonce_;
  std::vector<Blob> blobs_;
};

/// The `ModelProto` in `file`, with placeholders for its large tensors.
std::string read_without_weights(const std::shared_ptr<const File>& file, Blobs& blobs);

/// Sends a serialized `ModelProto` to `sink` with its placeholders filled in.
void write_with_weights(std::string_view serialized, const Blobs& blobs, ByteSink& sink);

}  // namespace graft::wire
