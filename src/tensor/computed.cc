#include "tensor/computed.h"

#include <algorithm>

#include "graft/format.h"
#include "tensor/numbers.h"
#include "tensor/storage.h"

namespace graft {
namespace {

class Computed final : public Storage {
 public:
  Computed(uint64_t unit_bytes, std::string identity, int depth, ComputeUnits compute)
      : unit_bytes_(unit_bytes),
        identity_(std::move(identity)),
        depth_(depth),
        compute_(std::move(compute)) {}

  void read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      const uint64_t skipped = offset % unit_bytes_;
      const uint64_t length = std::min<uint64_t>(out.size(), kChunkBytes);
      const uint64_t units = (skipped + length + unit_bytes_ - 1) / unit_bytes_;
      compute_(static_cast<int64_t>(offset / unit_bytes_), static_cast<int64_t>(units))
          .copy(out.data(), length, skipped);
      offset += length;
      out = out.subspan(length);
    }
  }

  std::string identity() const override { return identity_; }
  int depth() const override { return depth_; }

 private:
  uint64_t unit_bytes_;
  std::string identity_;
  int depth_;
  ComputeUnits compute_;
};

}  // namespace

Tensor computed(DType dtype, Ints shape, int64_t unit, std::string recipe,
                const std::vector<Tensor>& sources, ComputeUnits compute) {
  int depth = 0;
  for (const Tensor& source : sources) {
    recipe += text("({}{}{})", source.dtype(), source.shape(), source.storage()->identity());
    depth = std::max(depth, source.storage()->depth() + 1);
  }
  return {dtype, std::move(shape),
          std::make_shared<Computed>(Tensor::zeros(dtype, {unit}).byte_size(), std::move(recipe),
                                     depth, std::move(compute))};
}

std::vector<double> elements_of(const Tensor& tensor, int64_t first, int64_t count) {
  if (tensor.dtype() != DType::int4 && tensor.dtype() != DType::uint4)
    return tensor.reshaped({tensor.size()}).sliced(0, first, count).reals();
  std::string bytes(static_cast<size_t>((first % 2 + count + 1) / 2), '\0');
  tensor.storage()->read(static_cast<uint64_t>(first / 2), bytes);
  std::vector<double> numbers;
  for (int64_t i = 0; i < count; ++i) {
    const int code = code_at(bytes, first % 2 + i, 4);
    numbers.push_back(tensor.dtype() == DType::int4 && code >= 8 ? code - 16 : code);
  }
  return numbers;
}

}  // namespace graft
