#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tensor/extents.h"

// Large tensors never pass through protobuf. On the way in their bytes are stepped over, on the
// way out they are spliced in, and in between a short placeholder stands in their `raw_data`.
namespace graft::wire {

/// Tensors below this size are cheaper to hold than to refer to.
inline constexpr uint64_t kLargeBytes = 4096;
inline constexpr uint64_t kLargestMessage = INT32_MAX;

/// Reserving costs nothing until the memory is used, and saves growing a buffer many times over.
inline constexpr uint64_t kMostReserved = 256 << 20;

/// The fields of `TensorProto` whose bytes are those of the tensor.
inline constexpr uint32_t kRawData = 9;
inline constexpr uint32_t kFloatData = 4;
inline constexpr uint32_t kDoubleData = 10;

struct Blob {
  std::shared_ptr<const Storage> storage;
  uint64_t length = 0;
  uint32_t field = kRawData;

  /// Appends the serialized field, which loads it.
  void append_to(std::string& out) const;
};

/// Random text, so that nothing in a model can be taken for a placeholder.
std::string make_nonce();

/// The tensor bytes that placeholders stand for.
class Blobs {
 public:
  /// Returns the placeholder.
  std::string add(Blob blob);
  /// Null if `raw_data` is not one of these placeholders.
  const Blob* find(std::string_view raw_data) const;
  bool any_within(std::string_view serialized) const;
  uint64_t total_bytes() const;

 private:
  std::string nonce_ = make_nonce();
  std::vector<Blob> blobs_;
};

/// The `ModelProto` in `file`, with placeholders for its large tensors.
std::string read_without_weights(const std::shared_ptr<const File>& file, Blobs& blobs);

/// A main graph has these by the hundred thousand. As a tree of messages they would cost more
/// time and memory than all else together, so they pass through protobuf one at a time.
struct Bulk {
  static constexpr uint32_t kGraph = 7;
  static constexpr uint32_t kNode = 1;
  static constexpr uint32_t kInitializer = 5;
  static constexpr uint32_t kValueInfo = 13;

  std::vector<std::string_view> nodes;
  std::vector<std::string_view> initializers;
  std::vector<std::string_view> value_infos;
};

/// Returns the rest of a serialized `ModelProto`. `bulk` points into that.
std::string take_bulk(std::string_view serialized, Bulk& bulk);

/// The name that a serialized `ValueInfoProto` starts with, and what follows; or else nothing.
std::pair<std::string_view, std::string_view> split_off_name(std::string_view serialized);

/// Those fields of a serialized message whose numbers are from `first` to `last`.
std::string fields_between(std::string_view serialized, uint32_t first, uint32_t last = UINT32_MAX);

/// What comes before the `length` bytes of a string or message.
void append_header(std::string& out, uint32_t field, uint64_t length);

/// Throws if a serialized `ModelProto` or `NodeProto` nests its graphs too deeply, or is malformed
/// on the way there.
void check_model_nesting(std::string_view serialized);
void check_node_nesting(std::string_view serialized);

/// The `location` of each external tensor in a serialized `ModelProto`. Throws if it is malformed.
std::set<std::string> external_locations(std::string_view serialized);

/// A serialized `ModelProto` with its placeholders filled in.
Extents with_weights(std::string serialized, const Blobs& blobs);

}  // namespace graft::wire
