#include "tensor/extremes.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <span>
#include <thread>

#include "graft/recipes.h"
#include "tensor/kernels.h"
#include "tensor/storage.h"

namespace graft {
namespace {

// Each thread holds one chunk, and a transposed tensor asks for large ones.
constexpr size_t kMostScanningThreads = 4;

struct ScannedChunk {
  size_t tensor;
  uint64_t offset;
  uint64_t length;
  float largest = 0;
};

float largest_finite_of(std::span<const float> numbers) {
  float largest = 0;
  Kernels().reduce(recipes::Reduction::largest_magnitude, numbers.data(), numbers.size(), 1,
                   &largest);
  if (std::isfinite(largest)) return largest;
  largest = 0;
  for (const float number : numbers)
    if (std::isfinite(number)) largest = std::max(largest, std::abs(number));
  return largest;
}

}  // namespace

std::vector<float> largest_finite_magnitudes(const std::vector<Tensor>& tensors) {
  std::vector<Tensor> floats;
  std::vector<ScannedChunk> chunks;
  uint64_t bytes = 0;
  for (const Tensor& tensor : tensors) {
    const Tensor& numbers = floats.emplace_back(recipes::cast(tensor, DType::float32));
    const uint64_t size = numbers.byte_size(), step = numbers.storage()->chunk_bytes();
    for (uint64_t offset = 0; offset < size; offset += step)
      chunks.push_back({floats.size() - 1, offset, std::min(step, size - offset)});
    bytes += size;
  }

  std::atomic<size_t> next = 0;
  const auto scan = [&] {
    std::vector<float> numbers;
    for (size_t index = next++; index < chunks.size(); index = next++) {
      ScannedChunk& chunk = chunks[index];
      const size_t count = chunk.length / sizeof(float);
      numbers.resize(std::max(numbers.size(), count));
      floats[chunk.tensor].storage()->read(chunk.offset,
                                           {reinterpret_cast<char*>(numbers.data()), chunk.length});
      chunk.largest = largest_finite_of({numbers.data(), count});
    }
  };
  const size_t threads = std::min<uint64_t>(
      {std::thread::hardware_concurrency(), kMostScanningThreads, bytes / kChunkBytes});
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < threads) helpers.push_back(std::async(std::launch::async, scan));
  scan();
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<float> largest(tensors.size());
  for (const ScannedChunk& chunk : chunks)
    largest[chunk.tensor] = std::max(largest[chunk.tensor], chunk.largest);
  return largest;
}

}  // namespace graft
