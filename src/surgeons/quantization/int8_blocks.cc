#include "surgeons/quantization/int8_blocks.h"

#include <cmath>

#include "graft/recipes.h"
#include "tensor/kernels.h"
#include "tensor/recipe.h"

namespace graft::surgeons {
namespace {

constexpr CodeRange kInt8Codes{.lowest = -128, .highest = 127, .offset = 128};

float largest_magnitude_but_nan(std::span<const float> numbers) {
  float largest = 0;
  for (const float number : numbers)
    if (std::abs(number) > largest) largest = std::abs(number);
  return largest;
}

// The codes are found with the scales as they are stored, since a kernel dequantises with those.
void round_blocks_to_int8(const recipes::Pass::Blocks& blocks, size_t block_size, DType dtype) {
  const Kernels kernels;
  const auto* numbers = blocks.source<float>(0);
  std::vector<float> scales(static_cast<size_t>(blocks.count));
  kernels.reduce(recipes::Reduction::largest_magnitude, numbers, block_size, scales.size(),
                 scales.data());
  for (size_t i = 0; i < scales.size(); ++i) {
    if (std::isnan(scales[i]))
      scales[i] = largest_magnitude_but_nan({numbers + i * block_size, block_size});
    scales[i] /= kInt8Codes.highest;
  }
  kernels.cast(DType::float32, scales.data(), dtype, blocks.results[1], scales.size());
  kernels.cast(dtype, blocks.results[1], DType::float32, scales.data(), scales.size());
  kernels.quantize(numbers, block_size, scales.size(), scales.data(), kInt8Codes,
                   blocks.result<uint8_t>(0));
}

}  // namespace

Int8Blocks quantize_to_int8(const Tensor& matrix, int64_t block_size) {
  const DType dtype = matrix.dtype();
  const Ints per_block = {matrix.shape()[0], matrix.shape()[1] / block_size};
  const std::vector<Tensor> results = recipes::results_of(
      {.name = "symmetric int8",
       .sources = {{recipes::cast(matrix, DType::float32), block_size}},
       .results = {{DType::uint8, matrix.shape(), block_size}, {dtype, per_block}},
       .compute = [=](const recipes::Pass::Blocks& blocks) {
         round_blocks_to_int8(blocks, static_cast<size_t>(block_size), dtype);
       }});
  return {results[0], results[1], filled_with_byte(DType::uint8, per_block, kInt8Codes.offset)};
}

}  // namespace graft::surgeons
