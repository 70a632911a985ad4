#include "tensor/transposed.h"

#include <algorithm>

#include "graft/format.h"
#include "tensor/recipe.h"
#include "tensor/transpose_kernel.h"

namespace graft {
namespace {

// The source is read a band of rows at a time: enough to fill this much of each line, if the
// band then stays in the cache.
constexpr uint64_t kRunBytes = 512;
constexpr uint64_t kBandBytes = 4 << 20;
// A system call costs about as much as copying this many bytes.
constexpr uint64_t kCallBytes = 4 << 10;
// Threads read at the same time but write one at a time, so tiles are tall and narrow: short reads
// cost less than short writes.
constexpr uint64_t kTileBytes = 32 << 20;
constexpr uint64_t kNarrowestTileBytes = 2 << 10;

/// Part of one matrix of the source.
struct Tile {
  uint64_t matrix, top, height, left, width;
};

class Transposed final : public Storage {
 public:
  Transposed(std::shared_ptr<const Storage> source, uint64_t rows, uint64_t columns, uint64_t cell)
      : source_(std::move(source)),
        rows_(rows),
        columns_(columns),
        cell_(cell),
        line_bytes_(rows * cell),
        matrix_bytes_(rows * columns * cell) {}

  void read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      const uint64_t done = read_some(offset, out);
      offset += done;
      out = out.subspan(done);
    }
  }

  void stream(uint64_t offset, uint64_t length, ByteSink& sink) const override {
    auto* seekable = dynamic_cast<SeekableSink*>(&sink);
    const bool whole = offset % matrix_bytes_ == 0 && length % matrix_bytes_ == 0;
    if (!seekable || !whole || matrix_bytes_ <= kStripBytes || cell_ >= kChunkBytes) {
      stream_in_chunks(offset, length, chunk_bytes(), sink);
      return;
    }
    for (uint64_t at = offset; at < offset + length; at += matrix_bytes_)
      scatter(at / matrix_bytes_, *seekable);
  }

  std::string identity() const override {
    return text("transposed({},{},{},{})", source_->identity(), rows_, columns_, cell_);
  }

  int depth() const override { return source_->depth() + 1; }

  uint64_t chunk_bytes() const override {
    const uint64_t wanted = std::max(source_->chunk_bytes(), std::min(matrix_bytes_, kStripBytes));
    for (const uint64_t unit : {matrix_bytes_, line_bytes_})
      if (unit <= wanted) return wanted / unit * unit;
    return wanted;
  }

 private:
  // Fills the start of `out` with the largest regular piece that fits, and returns its size.
  uint64_t read_some(uint64_t offset, std::span<char> out) const {
    const uint64_t matrix = offset / matrix_bytes_;
    const uint64_t column = offset % matrix_bytes_ / line_bytes_;
    const uint64_t row = offset % line_bytes_ / cell_;
    if (offset % cell_ != 0 || out.size() < cell_) {
      const uint64_t count = std::min<uint64_t>(out.size(), cell_ - offset % cell_);
      source_->read(source_offset(matrix, row, column) + offset % cell_, out.first(count));
      return count;
    }
    if (row != 0 || out.size() < line_bytes_) {
      const uint64_t height = std::min(rows_ - row, out.size() / cell_);
      read_tile({matrix, row, height, column, 1}, out.data());
      return height * cell_;
    }
    const uint64_t matrices = std::min(out.size(), source_->chunk_bytes()) / matrix_bytes_;
    if (column == 0 && matrices > 0) {
      read_matrices(offset, out.first(matrices * matrix_bytes_));
      return matrices * matrix_bytes_;
    }
    const uint64_t width = std::min(columns_ - column, out.size() / line_bytes_);
    read_tile({matrix, 0, rows_, column, width}, out.data());
    return width * line_bytes_;
  }

  void read_matrices(uint64_t offset, std::span<char> out) const {
    const auto in = scratch(out.size());
    source_->read(offset, {in.get(), out.size()});
    for (uint64_t at = 0; at < out.size(); at += matrix_bytes_)
      transpose_cells(&in[at], columns_ * cell_, &out[at], line_bytes_, rows_, columns_, cell_);
  }

  // `out` gets the tile's columns, one after another.
  void read_tile(const Tile& tile, char* out) const {
    const uint64_t row_bytes = columns_ * cell_;
    const uint64_t wanted = tile.width * cell_;
    const bool row_by_row = row_bytes - wanted > kCallBytes;
    const uint64_t stride = row_by_row ? wanted : row_bytes;
    const uint64_t least = std::max(kRunBytes / cell_, source_->chunk_bytes() / stride);
    const uint64_t most = std::max(kBandBytes, source_->chunk_bytes()) / stride;
    const uint64_t band_rows = std::clamp<uint64_t>(std::min(least, most), 1, tile.height);

    const auto band = scratch(band_rows * stride);
    for (uint64_t row = 0; row < tile.height; row += band_rows) {
      const uint64_t height = std::min(band_rows, tile.height - row);
      const uint64_t start = source_offset(tile.matrix, tile.top + row, tile.left);
      if (row_by_row) {
        for (uint64_t i = 0; i < height; ++i)
          source_->read(start + i * row_bytes, {&band[i * stride], wanted});
      } else {
        source_->read(start, {band.get(), (height - 1) * stride + wanted});
      }
      transpose_cells(band.get(), stride, out + row * cell_, tile.height * cell_, height,
                      tile.width, cell_);
    }
  }

  // Takes a matrix of any size a tile at a time, and writes each column of it where it belongs.
  void scatter(uint64_t matrix, SeekableSink& sink) const {
    const uint64_t least_width = std::max<uint64_t>(kNarrowestTileBytes / cell_, 1);
    const uint64_t width = std::min(columns_, std::max(least_width, kTileBytes / line_bytes_));
    const uint64_t height = std::clamp<uint64_t>(kTileBytes / (width * cell_), 1, rows_);
    const uint64_t start = sink.position();
    char* out = sink.workspace(width * height * cell_);
    for (uint64_t left = 0; left < columns_; left += width) {
      for (uint64_t top = 0; top < rows_; top += height) {
        const Tile tile{matrix, top, std::min(height, rows_ - top), left,
                        std::min(width, columns_ - left)};
        read_tile(tile, out);
        const uint64_t together = tile.height == rows_ ? tile.width : 1;
        for (uint64_t column = 0; column < tile.width; column += together) {
          sink.seek(start + (left + column) * line_bytes_ + top * cell_);
          sink.write({&out[column * tile.height * cell_], together * tile.height * cell_});
        }
      }
    }
  }

  uint64_t source_offset(uint64_t matrix, uint64_t row, uint64_t column) const {
    return matrix * matrix_bytes_ + (row * columns_ + column) * cell_;
  }

  std::shared_ptr<const Storage> source_;
  uint64_t rows_;
  uint64_t columns_;
  uint64_t cell_;
  uint64_t line_bytes_;
  uint64_t matrix_bytes_;
};

}  // namespace

std::shared_ptr<const Storage> transposed_storage(std::shared_ptr<const Storage> source,
                                                  uint64_t rows, uint64_t columns,
                                                  uint64_t cell_bytes) {
  if (rows <= 1 || columns <= 1 || cell_bytes == 0) return source;
  return std::make_shared<Transposed>(std::move(source), rows, columns, cell_bytes);
}

}  // namespace graft
