#include "tensor/recipe.h"

#include <algorithm>

#include "tensor/digest.h"

namespace graft {
namespace {

class FilledBytes final : public Recipe {
 public:
  explicit FilledBytes(uint8_t byte) : Recipe(text("filled {}", int{byte}), {}), byte_(byte) {}

  void read(uint64_t /*offset*/, std::span<char> out) const override {
    std::ranges::fill(out, static_cast<char>(byte_));
  }
  bool repeats() const override { return true; }

 private:
  uint8_t byte_;
};

}  // namespace

std::vector<Patch> patches_in_a_row(uint64_t start, uint64_t length, uint64_t step) {
  std::vector<Patch> patches;
  for (uint64_t done = 0; done < length; done += step)
    patches.push_back({start + done, std::min(step, length - done)});
  return patches;
}

Recipe::Recipe(std::string operation, Sources sources)
    : operation_(std::move(operation)),
      sources_(std::move(sources)),
      identity_(identity_of(operation_, sources_)) {
  for (const auto& source : sources_) depth_ = std::max(depth_, source->depth() + 1);
}

void Recipe::read_tile(const Patch& tile, char* out) const {
  for (uint64_t run = 0; run < tile.count; ++run)
    read(tile.start + run * tile.stride, {out + run * tile.length, tile.length});
}

void read_patch(const Storage& storage, const Patch& patch, char* out) {
  if (patch.count == 1) return storage.read(patch.start, {out, patch.length});
  as_recipe(storage)->read_tile(patch, out);
}

std::string identity_of(std::string_view operation, const Sources& sources) {
  Digest digest;
  digest.add_field(operation);
  for (const auto& source : sources) digest.add_field(source->identity());
  return digest.hex();
}

Tensor filled_with_byte(DType dtype, Ints shape, uint8_t byte) {
  return {dtype, std::move(shape), std::make_shared<FilledBytes>(byte)};
}

Tensor Tensor::zeros(DType dtype, Ints shape) {
  static const auto storage = std::make_shared<const FilledBytes>(0);
  return {dtype, std::move(shape), storage};
}

}  // namespace graft
