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

// Each slab of the source, several times in a row.
class Repeated final : public Recipe {
 public:
  Repeated(std::shared_ptr<const Storage> source, uint64_t slab_bytes, uint64_t times)
      : Recipe(text("repeated {} {}", slab_bytes, times), {std::move(source)}),
        slab_bytes_(slab_bytes),
        group_bytes_(slab_bytes * times) {}

  void read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      const uint64_t groups =
          std::min<uint64_t>(out.size() / group_bytes_, source().chunk_bytes() / slab_bytes_);
      uint64_t done = groups * group_bytes_;
      if (offset % group_bytes_ == 0 && groups > 1) {
        read_groups(offset / group_bytes_, groups, out.data());
      } else {
        done = std::min<uint64_t>(out.size(), group_bytes_ - offset % group_bytes_);
        read_within_group(offset, out.first(done));
      }
      offset += done;
      out = out.subspan(done);
    }
  }

  uint64_t chunk_bytes() const override {
    return slab_bytes_ > kChunkBytes ? source().chunk_bytes() : kChunkBytes;
  }

 private:
  const Storage& source() const { return *sources().front(); }

  void read_groups(uint64_t first, uint64_t count, char* out) const {
    const auto slabs = scratch(count * slab_bytes_);
    source().read(first * slab_bytes_, {slabs.get(), count * slab_bytes_});
    for (uint64_t i = 0; i < count; ++i, out += group_bytes_) {
      std::memcpy(out, &slabs[i * slab_bytes_], slab_bytes_);
      repeat_start({out, group_bytes_}, slab_bytes_);
    }
  }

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

  std::shared_ptr<const Storage> storage = source.storage();
  auto slab_bytes = static_cast<uint64_t>(bit_width(source.dtype()) / 8);
  for (size_t axis = shape.size(); axis > 0;) {
    uint64_t times = 1;
    for (; axis > 0 && sizes[axis - 1] == 1 && shape[axis - 1] >= 0; --axis)
      times *= static_cast<uint64_t>(shape[axis - 1]);
    if (times > 1 && slab_bytes > 0)
      storage = std::make_shared<Repeated>(std::move(storage), slab_bytes, times);
    if (axis == 0) break;
    if (--axis; sizes[axis] != shape[axis]) throw refuse();
    slab_bytes *= times * static_cast<uint64_t>(shape[axis]);
  }
  return {source.dtype(), shape, std::move(storage)};
}

}  // namespace graft
