// Blocked for the cache, and vectorised with the compilers' portable vectors, which become SSE2
// or NEON.
#include "tensor/transpose_kernel.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace graft {
namespace {

constexpr uint64_t kVectorBytes = 16;
constexpr uint64_t kCacheLine = 64;

template <class Cell>
struct Square {
  static constexpr size_t kSide = kVectorBytes / sizeof(Cell);
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias.
  typedef Cell Vector __attribute__((vector_size(kVectorBytes)));

  template <size_t kFirst, size_t... kLane>
  static Vector zip(Vector a, Vector b, std::index_sequence<kLane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (kFirst + kLane / 2 + kLane % 2 * kSide)...);
  }

  // Zipping each row of the upper half with its fellow of the lower, log2(side) times over,
  // transposes the square.
  static void transpose(const char* in, uint64_t in_stride, char* out, uint64_t out_stride) {
    constexpr auto kLanes = std::make_index_sequence<kSide>();
    Vector rows[kSide];
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) std::memcpy(&rows[i], in + i * in_stride, kVectorBytes);
#pragma GCC unroll 4
    for (size_t round = 1; round < kSide; round *= 2) {
      Vector zipped[kSide];
#pragma GCC unroll 8
      for (size_t i = 0; i < kSide / 2; ++i) {
        zipped[2 * i] = zip<0>(rows[i], rows[i + kSide / 2], kLanes);
        zipped[2 * i + 1] = zip<kSide / 2>(rows[i], rows[i + kSide / 2], kLanes);
      }
#pragma GCC unroll 16
      for (size_t i = 0; i < kSide; ++i) rows[i] = zipped[i];
    }
#pragma GCC unroll 16
    for (size_t i = 0; i < kSide; ++i) std::memcpy(out + i * out_stride, &rows[i], kVectorBytes);
  }
};

void transpose_each(const char* in, uint64_t in_stride, char* out, uint64_t out_stride,
                    uint64_t rows, uint64_t columns, uint64_t cell) {
  for (uint64_t column = 0; column < columns; ++column)
    for (uint64_t row = 0; row < rows; ++row)
      std::memcpy(out + column * out_stride + row * cell, in + row * in_stride + column * cell,
                  cell);
}

// For memcpy of a bounded length GCC emits a string instruction, which is slow to start.
void copy_run(const char* in, char* out, uint64_t bytes) {
  for (uint64_t at = 0; at < bytes; at += kVectorBytes) {
    Square<uint8_t>::Vector part;
    std::memcpy(&part, in + at, kVectorBytes);
    std::memcpy(out + at, &part, kVectorBytes);
  }
}

// A weight's strides are powers of two, so its rows compete for the same few cache sets. Going
// through a small block lets every line be written whole, and once.
template <class Cell>
void transpose_blocks(const char* in, uint64_t in_stride, char* out, uint64_t out_stride,
                      uint64_t rows, uint64_t columns) {
  constexpr uint64_t kCell = sizeof(Cell);
  constexpr uint64_t kSide = Square<Cell>::kSide;
  constexpr uint64_t kWidth = kCacheLine / kCell;
  constexpr uint64_t kAhead = 16;
  constexpr uint64_t kRunBytes = 8 * kCacheLine;
  alignas(kCacheLine) std::array<char, kWidth * kRunBytes> block;

  const uint64_t even_rows = rows / kSide * kSide;
  const uint64_t even_columns = columns / kSide * kSide;
  for (uint64_t top = 0; top < even_rows; top += kRunBytes / kCell) {
    const uint64_t height = std::min(kRunBytes / kCell, even_rows - top);
    for (uint64_t left = 0; left < even_columns; left += kWidth) {
      const uint64_t width = std::min(kWidth, even_columns - left);
      const char* corner = in + top * in_stride + left * kCell;
      char* const target = out + left * out_stride + top * kCell;
      for (uint64_t row = 0; row < height; row += kSide) {
        // The processor foresees neither these rows nor the lines that are written below.
        for (uint64_t ahead = row + kAhead; ahead < std::min(row + kAhead + kSide, height); ++ahead)
          __builtin_prefetch(corner + ahead * in_stride);
        for (uint64_t at = 0; row / kSide < width && at < height * kCell; at += kCacheLine)
          __builtin_prefetch(target + row / kSide * out_stride + at, 1);
        for (uint64_t column = 0; column < width; column += kSide)
          Square<Cell>::transpose(corner + row * in_stride + column * kCell, in_stride,
                                  &block[column * kRunBytes + row * kCell], kRunBytes);
      }
      for (uint64_t column = 0; column < width; ++column)
        copy_run(&block[column * kRunBytes], target + column * out_stride, height * kCell);
    }
  }
  transpose_each(in + even_columns * kCell, in_stride, out + even_columns * out_stride, out_stride,
                 even_rows, columns - even_columns, kCell);
  transpose_each(in + even_rows * in_stride, in_stride, out + even_rows * kCell, out_stride,
                 rows - even_rows, columns, kCell);
}

}  // namespace

void transpose_cells(const char* in, uint64_t in_stride, char* out, uint64_t out_stride,
                     uint64_t rows, uint64_t columns, uint64_t cell) {
  if (cell == 1) {
    transpose_blocks<uint8_t>(in, in_stride, out, out_stride, rows, columns);
  } else if (cell == 2) {
    transpose_blocks<uint16_t>(in, in_stride, out, out_stride, rows, columns);
  } else if (cell == 4) {
    transpose_blocks<uint32_t>(in, in_stride, out, out_stride, rows, columns);
  } else if (cell == 8) {
    transpose_blocks<uint64_t>(in, in_stride, out, out_stride, rows, columns);
  } else {
    transpose_each(in, in_stride, out, out_stride, rows, columns, cell);
  }
}

}  // namespace graft
