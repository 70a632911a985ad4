#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "graft/recipes.h"
#include "tensor/storage.h"

namespace graft {

/// Whether `holds` is true of any element, taken as a double. It reads a chunk at a time.
template <class Predicate>
bool any_number(const Tensor& tensor, Predicate holds) {
  const Tensor numbers = recipes::cast(tensor, DType::float64);
  const Storage& storage = *numbers.storage();
  std::vector<double> chunk;
  for (uint64_t done = 0; done < numbers.byte_size(); done += std::span(chunk).size_bytes()) {
    chunk.resize(std::min(storage.chunk_bytes(), numbers.byte_size() - done) / sizeof(double));
    storage.read(done, {reinterpret_cast<char*>(chunk.data()), std::span(chunk).size_bytes()});
    if (std::ranges::any_of(chunk, holds)) return true;
  }
  return false;
}

}  // namespace graft
