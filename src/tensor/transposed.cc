#include "tensor/transposed.h"

#include <algorithm>
#include <numeric>

#include "graft/format.h"
#include "tensor/pass.h"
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
constexpr uint64_t kNarrowestTileBytes = 2 << 10;

/// Part of one matrix of the source.
struct Tile {
  uint64_t matrix, top, height, left, width;
};

class Transposed final : public Recipe {
 public:
  Transposed(std::shared_ptr<const Storage> source, uint64_t rows, uint64_t columns, uint64_t cell)
      : Recipe(text("transposed {} {} {}", rows, columns, cell), {source}),
        source_(std::move(source)),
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

  std::vector<Patch> tiles(uint64_t size, uint64_t grain, uint64_t most_bytes) const override {
    if (size % matrix_bytes_ != 0 || matrix_bytes_ <= kChunkBytes) return {};
    if (matrix_bytes_ <= most_bytes && matrix_bytes_ % grain == 0)
      return patches_in_a_row(0, size, matrix_bytes_);
    if (line_bytes_ % grain != 0 || cell_ >= kChunkBytes) return {};

    uint64_t width = std::max({kNarrowestTileBytes / cell_, most_bytes / line_bytes_, uint64_t{1}});
    if (width >= columns_ || !reads_row_by_row(width)) width = columns_;
    const uint64_t step = std::lcm(grain, cell_);
    const uint64_t run = std::min(line_bytes_, most_bytes / width / step * step);
    if (run == 0) return {};
    std::vector<Patch> all;
    for (uint64_t matrix = 0; matrix < size; matrix += matrix_bytes_) {
      for (uint64_t left = 0; left < columns_; left += width) {
        const uint64_t start = matrix + left * line_bytes_;
        const uint64_t lines = std::min(width, columns_ - left);
        for (const Patch& part : patches_in_a_row(start, line_bytes_, run))
          all.push_back(run == line_bytes_ ? Patch{start, lines * run}
                                           : Patch{part.start, part.length, lines, line_bytes_});
      }
    }
    return all;
  }

  void read_tile(const Patch& tile, char* out) const override {
    read_columns({tile.start / matrix_bytes_, tile.start % line_bytes_ / cell_, tile.length / cell_,
                  tile.start % matrix_bytes_ / line_bytes_, tile.count},
                 out);
  }

  uint64_t chunk_bytes() const override {
    const uint64_t wanted = std::max(source_->chunk_bytes(), std::min(matrix_bytes_, kStripBytes));
    for (const uint64_t unit : {matrix_bytes_, line_bytes_})
      if (unit <= wanted) return wanted / unit * unit;
    return wanted;
  }

  bool is_undone_by(uint64_t rows, uint64_t columns, uint64_t cell) const {
    return rows == columns_ && columns == rows_ && cell == cell_;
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
      read_columns({matrix, row, height, column, 1}, out.data());
      return height * cell_;
    }
    const uint64_t matrices = std::min(out.size(), source_->chunk_bytes()) / matrix_bytes_;
    if (column == 0 && matrices > 0) {
      read_matrices(offset, out.first(matrices * matrix_bytes_));
      return matrices * matrix_bytes_;
    }
    const uint64_t width = std::min(columns_ - column, out.size() / line_bytes_);
    read_columns({matrix, 0, rows_, column, width}, out.data());
    return width * line_bytes_;
  }

  void read_matrices(uint64_t offset, std::span<char> out) const {
    const auto in = scratch(out.size());
    source_->read(offset, {in.get(), out.size()});
    for (uint64_t at = 0; at < out.size(); at += matrix_bytes_)
      transpose_cells(&in[at], columns_ * cell_, &out[at], line_bytes_, rows_, columns_, cell_);
  }

  // `out` gets the tile's columns, one after another.
  void read_columns(const Tile& tile, char* out) const {
    const uint64_t row_bytes = columns_ * cell_;
    const uint64_t wanted = tile.width * cell_;
    const bool row_by_row = reads_row_by_row(tile.width);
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

  // If not, what lies between the wanted parts of the rows is read too. A source that is itself
  // transposed would make a call for every cell of a short read.
  bool reads_row_by_row(uint64_t width) const {
    return (columns_ - width) * cell_ > kCallBytes && source_->chunk_bytes() <= kChunkBytes;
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

// Null unless this transpose undoes an earlier one, with nothing but casts between the two.
std::shared_ptr<const Storage> turned_back(const Storage& source, uint64_t rows, uint64_t columns,
                                           uint64_t cell) {
  if (const auto* turned = dynamic_cast<const Transposed*>(&source))
    return turned->is_undone_by(rows, columns, cell) ? turned->sources().front() : nullptr;
  const auto* result = dynamic_cast<const PassResult*>(&source);
  if (!result || !result->pass().is_cast) return nullptr;
  const CheckedPass::Operand in = result->pass().inputs[0], out = result->pass().outputs[0];
  if (cell % out.block != 0 || out.size % (rows * columns * cell) != 0) return nullptr;
  auto unturned = turned_back(*result->sources()[0], rows, columns, cell / out.block * in.block);
  if (!unturned) return nullptr;
  const auto cast = std::make_shared<CheckedPass>(result->pass());
  cast->sources = {std::move(unturned)};
  cast->identity = identity_of(cast->operation, cast->sources);
  return std::make_shared<PassResult>(cast, 0);
}

}  // namespace

std::shared_ptr<const Storage> transposed_storage(std::shared_ptr<const Storage> source,
                                                  uint64_t rows, uint64_t columns,
                                                  uint64_t cell_bytes) {
  if (rows <= 1 || columns <= 1 || cell_bytes == 0) return source;
  // A weight that was turned for a MatMul is turned back for a kernel that wants rows.
  if (auto original = turned_back(*source, rows, columns, cell_bytes)) return original;
  return std::make_shared<Transposed>(std::move(source), rows, columns, cell_bytes);
}

}  // namespace graft
