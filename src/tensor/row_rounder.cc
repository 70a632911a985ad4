#include "tensor/row_rounder.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace graft {
namespace {

constexpr float kLeastNormal = std::numeric_limits<float>::min();

}  // namespace

RowRounder::RowRounder(BlockFormat format, int64_t columns, DType scale_type,
                       const Kernels& kernels)
    : format_(format),
      columns_(static_cast<size_t>(columns)),
      scale_type_(scale_type),
      kernels_(kernels),
      numbers_(static_cast<size_t>(format.blocks(columns) * format.block_size)),
      codes_(numbers_.size()),
      below_(static_cast<size_t>(format.blocks(columns))),
      above_(below_),
      steps_(below_),
      inverses_(below_),
      zeros_(below_),
      scales_(below_.size()),
      zero_codes_(below_.size()) {}

inline RowRounder::Grid RowRounder::usual_grid(size_t block) const {
  const float below = below_[block], above = above_[block];
  const float far = std::max(below, above), near = std::min(below, above);
  const int highest = format_.highest_code(), middle = format_.middle_code();
  if (far < kLeastNormal) return {0, middle};
  // The side below the middle has one more code, and a negative step gives it to the far end.
  if (format_.symmetric) return {(above > below ? -far : far) / static_cast<float>(middle), middle};
  // As many steps up to the far end as leave the near one within half a step of the grid.
  const int steps = static_cast<int>((static_cast<float>(highest) + 0.5F) / (1 + near / far));
  // Not a branch, which would be mispredicted for half of all blocks.
  return {far / static_cast<float>(steps), steps + (above > below) * (highest - 2 * steps)};
}

bool RowRounder::take(DType dtype, const void* row, const Refine& refine) {
  const size_t blocks = steps_.size();
  kernels_.cast(dtype, row, DType::float32, numbers_.data(), columns_);
  kernels_.reaches(numbers_.data(), static_cast<size_t>(format_.block_size), blocks, below_.data(),
                   above_.data());
  largest_ = 0;
  for (size_t block = 0; block < blocks; ++block) {
    if (!std::isfinite(below_[block]) || !std::isfinite(above_[block])) return false;
    largest_ = std::max({largest_, below_[block], above_[block]});
    Grid grid = usual_grid(block);
    if (refine && std::abs(grid.step) >= kLeastNormal) {
      const size_t size = static_cast<size_t>(format_.block_size), first = block * size;
      grid = refine(first, {&numbers_[first], std::min(size, columns_ - first)}, grid);
    }
    steps_[block] = grid.step;
    zeros_[block] = static_cast<float>(grid.zero);
    zero_codes_[block] = static_cast<uint8_t>(grid.zero);
  }
  // A kernel multiplies by the scales as they are stored, so the codes are found with those.
  kernels_.cast(DType::float32, steps_.data(), scale_type_, scales_.data(), blocks);
  kernels_.cast(scale_type_, scales_.data(), DType::float32, steps_.data(), blocks);
  for (size_t block = 0; block < blocks; ++block) {
    if (!std::isfinite(steps_[block])) return false;
    inverses_[block] = std::abs(steps_[block]) < kLeastNormal ? 0 : 1 / steps_[block];
  }
  if (columns_ < codes_.size())
    std::fill(codes_.begin() + static_cast<ptrdiff_t>(columns_), codes_.end(), zero_codes_.back());
  return true;
}

Grids RowRounder::grids() const {
  return {steps_.data(), inverses_.data(), zeros_.data(), format_.highest_code()};
}

RowRounder::Loss RowRounder::round() {
  const float unit = 1 / std::max(largest_, kLeastNormal);
  const Squares sums =
      kernels_.round_to_grids(numbers_.data(), static_cast<size_t>(format_.block_size),
                              steps_.size(), grids(), unit, codes_.data());
  const double square = double{unit} * unit;
  return {sums.numbers / square, sums.errors / square};
}

void RowRounder::store(const Places& places) {
  const auto pack = [&](const std::vector<uint8_t>& codes, char* out) {
    if (format_.bits == 8) {
      std::memcpy(out, codes.data(), codes.size());
    } else {
      kernels_.pack(format_.bits, codes.data(), reinterpret_cast<uint8_t*>(out), codes.size());
    }
  };
  pack(codes_, places.codes);
  std::memcpy(places.scales, scales_.data(),
              scales_.size() * static_cast<size_t>(bit_width(scale_type_) / 8));
  if (!format_.symmetric) pack(zero_codes_, places.zero_points);
}

}  // namespace graft
