#include "ir/transposed.h"

#include <algorithm>
#include <cstring>

#include "graft/text.h"

namespace graft {
namespace {

// Each strip of the result costs a pass over the source, so strips are large.
constexpr uint64_t kStripBytes = 32 << 20;
constexpr uint64_t kTileRows = 64;
// Reading past this many unwanted bytes costs more than one more system call.
constexpr uint64_t kWorthSkipping = 8 << 10;

template <size_t kCell>
void transpose_tile(const char* in, uint64_t in_stride, char* out, uint64_t out_stride,
                    uint64_t rows, uint64_t columns, uint64_t cell) {
  const uint64_t size = kCell ? kCell : cell;
  for (uint64_t column = 0; column < columns; ++column)
    for (uint64_t row = 0; row < rows; ++row)
      std::memcpy(out + column * out_stride + row * size, in + row * in_stride + column * size,
                  size);
}

class Transposed final : public Storage {
 public:
  Transposed(std::shared_ptr<const Storage> source, uint64_t rows, uint64_t columns, uint64_t cell)
      : source_(std::move(source)), rows_(rows), columns_(columns), cell_(cell) {}

  void read(uint64_t offset, std::span<char> out) const override {
    const uint64_t line = rows_ * cell_;
    while (!out.empty()) {
      const uint64_t first = offset / line;
      const uint64_t skipped = offset % line;
      const uint64_t count = std::min(out.size() / line, columns_ - first % columns_);
      uint64_t done = count * line;
      if (skipped == 0 && count > 0) {
        read_lines(first, count, out.data());
      } else {
        std::string whole(line, '\0');
        read_lines(first, 1, whole.data());
        done = whole.copy(out.data(), out.size(), skipped);
      }
      offset += done;
      out = out.subspan(done);
    }
  }

  void stream(uint64_t offset, uint64_t length, ByteSink& sink) const override {
    const uint64_t line = std::max<uint64_t>(rows_ * cell_, 1);
    stream_in_chunks(offset, length, std::max(line, kStripBytes / line * line), sink);
  }

  std::string identity() const override {
    return text("transposed({},{},{},{})", source_->identity(), rows_, columns_, cell_);
  }

  int depth() const override { return source_->depth() + 1; }

 private:
  // A line of the result is a column of the source. All `count` lie in one matrix.
  void read_lines(uint64_t first, uint64_t count, char* out) const {
    const uint64_t row_bytes = columns_ * cell_;
    const uint64_t wanted = count * cell_;
    const uint64_t start = first / columns_ * rows_ * row_bytes + first % columns_ * cell_;
    const bool row_by_row = row_bytes - wanted > kWorthSkipping;
    const uint64_t stride = row_by_row ? wanted : row_bytes;
    const uint64_t tile_rows = std::clamp<uint64_t>(kStripBytes / 4 / stride, 1, kTileRows);
    auto* transpose = transpose_tile<0>;
    if (cell_ == 1) transpose = transpose_tile<1>;
    if (cell_ == 2) transpose = transpose_tile<2>;
    if (cell_ == 4) transpose = transpose_tile<4>;

    std::string tile;
    for (uint64_t row = 0; row < rows_; row += tile_rows) {
      const uint64_t height = std::min(tile_rows, rows_ - row);
      tile.resize((height - 1) * stride + wanted);
      if (row_by_row) {
        for (uint64_t i = 0; i < height; ++i)
          source_->read(start + (row + i) * row_bytes, {&tile[i * stride], wanted});
      } else {
        source_->read(start + row * row_bytes, tile);
      }
      transpose(tile.data(), stride, out + row * cell_, rows_ * cell_, height, count, cell_);
    }
  }

  std::shared_ptr<const Storage> source_;
  uint64_t rows_;
  uint64_t columns_;
  uint64_t cell_;
};

}  // namespace

std::shared_ptr<const Storage> transposed_storage(std::shared_ptr<const Storage> source,
                                                  uint64_t rows, uint64_t columns,
                                                  uint64_t cell_bytes) {
  if (rows == 1 || columns == 1) return source;
  return std::make_shared<Transposed>(std::move(source), rows, columns, cell_bytes);
}

}  // namespace graft
