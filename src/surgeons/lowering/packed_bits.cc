#include "surgeons/lowering/packed_bits.h"

#include <algorithm>

#include "graft/text.h"
#include "tensor/storage.h"

namespace graft::lowering {
namespace {

class Filled final : public Storage {
 public:
  explicit Filled(uint8_t byte) : byte_(byte) {}

  void read(uint64_t /*offset*/, std::span<char> out) const override {
    std::ranges::fill(out, static_cast<char>(byte_));
  }
  std::string identity() const override { return text("filled({})", int{byte_}); }

 private:
  uint8_t byte_;
};

// Rows of an odd number of nibbles, closed up.
class UnpaddedNibbles final : public Storage {
 public:
  UnpaddedNibbles(std::shared_ptr<const Storage> source, uint64_t rows, uint64_t columns)
      : source_(std::move(source)), count_(rows * columns), columns_(columns) {}

  void read(uint64_t offset, std::span<char> out) const override {
    if (out.empty()) return;
    const uint64_t first = 2 * offset, end = std::min(count_, first + 2 * out.size());
    const uint64_t base = padded(first) / 2;
    std::string source(padded(end - 1) / 2 + 1 - base, '\0');
    source_->read(base, source);
    const auto nibble = [&](uint64_t index) -> unsigned {
      if (index >= end) return 0;
      const uint64_t at = padded(index);
      return (static_cast<unsigned char>(source[at / 2 - base]) >> (at % 2 * 4)) & 0xFU;
    };
    for (size_t i = 0; i < out.size(); ++i)
      out[i] = static_cast<char>(nibble(first + 2 * i) | (nibble(first + 2 * i + 1) << 4U));
  }
  std::string identity() const override {
    return text("unpadded({},{},{})", source_->identity(), count_, columns_);
  }
  int depth() const override { return source_->depth() + 1; }

 private:
  uint64_t padded(uint64_t index) const { return index + index / columns_; }

  std::shared_ptr<const Storage> source_;
  uint64_t count_;
  uint64_t columns_;
};

}  // namespace

Tensor filled_with(DType dtype, Ints shape, uint8_t code) {
  const auto byte = static_cast<uint8_t>(dtype == DType::uint4 ? code * 0x11 : code);
  return {dtype, std::move(shape), std::make_shared<Filled>(byte)};
}

Tensor nibble_matrix(const Tensor& bytes, int64_t rows, int64_t columns) {
  // ONNX also packs the low nibble first.
  std::shared_ptr<const Storage> storage = bytes.storage();
  if (columns % 2 != 0) storage = std::make_shared<UnpaddedNibbles>(storage, rows, columns);
  return {DType::uint4, {rows, columns}, std::move(storage)};
}

}  // namespace graft::lowering
