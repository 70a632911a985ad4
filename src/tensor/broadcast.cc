#include <algorithm>
#include <cstring>

#include "graft/error.h"
#include "graft/format.h"
#include "graft/recipes.h"
#include "tensor/recipe.h"

namespace graft {
namespace {

// Fills `out` with copies of its first `filled` bytes.
void repeat_start(std::span<char> out, uint64_t filled) {
  for (; filled < out.size(); filled *= 2)
    std::memcpy(&out[filled], out.data(), std::min<uint64_t>(filled, out.size() - filled));
}

void repeat_each(const char* slabs, uint64_t count, uint64_t slab_bytes, uint64_t group_bytes,
                 char* out) {
  for (uint64_t i = 0; i < count; ++i, out += group_bytes) {
    std::memcpy(out, slabs + i * slab_bytes, slab_bytes);
    repeat_start({out, group_bytes}, slab_bytes);
  }
}

// Each slab of the source, so many times in a row that they are not held at once.
class Repeated final : public Recipe {
 public:
  Repeated(std::shared_ptr<const Storage> source, uint64_t slab_bytes, uint64_t times)
      : Recipe(text("repeated {} {}", slab_bytes, times), {std::move(source)}),
        slab_bytes_(slab_bytes),
        group_bytes_(slab_bytes * times) {}

  void read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      const uint64_t done = std::min<uint64_t>(out.size(), group_bytes_ - offset % group_bytes_);
      read_within_group(offset, out.first(done));
      offset += done;
      out = out.subspan(done);
    }
  }

  uint64_t chunk_bytes() const override {
    return slab_bytes_ > kChunkBytes ? source().chunk_bytes() : kChunkBytes;
  }
  bool repeats() const override { return true; }

 private:
  const Storage& source() const { return *sources().front(); }

  void read_within_group(uint64_t offset, std::span<char> out) const {
    const uint64_t slab = offset / group_bytes_ * slab_bytes_, skipped = offset % slab_bytes_;
    const uint64_t period = std::min<uint64_t>(out.size(), slab_bytes_);
    const uint64_t tail = std::min(period, slab_bytes_ - skipped);
    source().read(slab + skipped, out.first(tail));
    if (tail < period) source().read(slab, out.subspan(tail, period - tail));
    repeat_start(out, period);
  }

  uint64_t slab_bytes_;
  uint64_t group_bytes_;
};

// Short groups are the blocks of a pass, which can then be joined with the one that made the slabs.
Tensor repeated_slabs(const Tensor& bytes, int64_t slab, int64_t times) {
  const auto slab_bytes = static_cast<uint64_t>(slab);
  const uint64_t group_bytes = slab_bytes * static_cast<uint64_t>(times);
  const Ints shape = {bytes.size() * times};
  if (group_bytes > kChunkBytes)
    return {DType::uint8, shape, std::make_shared<Repeated>(bytes.storage(), slab_bytes, times)};
  const auto compute = [=](const recipes::Pass::Blocks& blocks) {
    repeat_each(blocks.sources[0], static_cast<uint64_t>(blocks.count), slab_bytes, group_bytes,
                blocks.results[0]);
  };
  return recipes::results_of(
      {"repeated", {{bytes, slab}}, {{DType::uint8, shape, slab * times}}, compute})[0];
}

}  // namespace

Tensor recipes::broadcast(const Tensor& source, const Ints& shape) {
  const auto refuse = [&] {
    return Error(text("{}{} cannot be broadcast to {}", source.dtype(), source.shape(), shape));
  };
  if (!is_readable(source) || bit_width(source.dtype()) % 8 != 0 ||
      source.shape().size() > shape.size())
    throw refuse();
  Ints sizes = source.shape();
  sizes.insert(sizes.begin(), shape.size() - sizes.size(), 1);

  Tensor bytes(DType::uint8, {static_cast<int64_t>(source.byte_size())}, source.storage());
  int64_t slab = bit_width(source.dtype()) / 8;
  for (size_t axis = shape.size(); axis > 0;) {
    int64_t times = 1;
    for (; axis > 0 && sizes[axis - 1] == 1 && shape[axis - 1] >= 0; --axis)
      times *= shape[axis - 1];
    if (times > 1 && slab > 0) bytes = repeated_slabs(bytes, slab, times);
    if (axis == 0) break;
    if (--axis; sizes[axis] != shape[axis]) throw refuse();
    slab *= times * shape[axis];
  }
  return {source.dtype(), shape, bytes.storage()};
}

}  // namespace graft
