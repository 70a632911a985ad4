#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/storage.h"

namespace graft {

/// `count` runs of `length`, which start `stride` apart.
struct Patch {
  uint64_t start;
  uint64_t length;
  uint64_t count = 1;
  uint64_t stride = 0;

  Patch operator*(uint64_t n) const { return {start * n, length * n, count, stride * n}; }
};

/// Cuts a range into single runs of `step`. The last may be shorter.
std::vector<Patch> patches_in_a_row(uint64_t start, uint64_t length, uint64_t step);

/// A range of a storage.
struct StorageRange {
  std::shared_ptr<const Storage> storage;
  uint64_t start;
  uint64_t length;
};

/// Bytes that are computed. Besides giving them, a recipe tells a writer how to ask for them.
class Recipe : public Storage {
 public:
  std::string identity() const final { return identity_; }
  std::string_view operation() const final { return operation_; }
  std::span<const std::shared_ptr<const Storage>> sources() const final { return sources_; }
  int depth() const final { return depth_; }

  /// The ranges of its sources that a range consists of, if they are better taken one by one.
  virtual std::vector<StorageRange> split(uint64_t /*start*/, uint64_t /*length*/) const {
    return {};
  }

  /// Covers the first `size` bytes with patches, if that is cheaper than chunks in a row. Each has
  /// about `most_bytes` or less, and all its measures are multiples of `grain`.
  virtual std::vector<Patch> tiles(uint64_t /*size*/, uint64_t /*grain*/,
                                   uint64_t /*most_bytes*/) const {
    return {};
  }

  /// Puts the runs of one of `tiles` one after another.
  virtual void read_tile(const Patch& tile, char* out) const;

  /// True if it only repeats a few bytes, so that nothing is saved by reading it once.
  virtual bool repeats() const { return false; }

 protected:
  Recipe(std::string operation, Sources sources);

 private:
  std::string operation_;
  Sources sources_;
  std::string identity_;
  int depth_ = 0;
};

/// Null for bytes that are held.
inline const Recipe* as_recipe(const Storage& storage) {
  return dynamic_cast<const Recipe*>(&storage);
}

/// `patch` is a single run, or one of the storage's `tiles`.
void read_patch(const Storage& storage, const Patch& patch, char* out);

/// A digest, since a formula would double in length with each recipe that uses a source twice.
std::string identity_of(std::string_view operation, const Sources& sources);

/// A tensor that has `byte` in every byte.
Tensor filled_with_byte(DType dtype, Ints shape, uint8_t byte);

/// Memory that is not zeroed, and is aligned for any element type.
inline auto scratch(uint64_t bytes) { return std::make_unique_for_overwrite<char[]>(bytes); }

}  // namespace graft
