// Tensors that are rearrangements of other tensors, computed a chunk at a time.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "graft/error.h"
#include "graft/format.h"
#include "tensor/recipe.h"
#include "tensor/transposed.h"

namespace graft {
namespace {

// Each row of the result is a run of bytes from the same row of each source. Slices,
// concatenations and interleavings along any axis all have this form.
class Rows final : public Recipe {
 public:
  struct Run {
    std::shared_ptr<const Storage> source;
    uint64_t source_row_bytes;
    uint64_t start;
    uint64_t length;
  };

  explicit Rows(std::vector<Run> runs)
      : Recipe(describe(runs), sources_of(runs)), runs_(std::move(runs)) {
    uint64_t wanted = 0;
    for (const Run& run : runs_) {
      row_bytes_ += run.length;
      widest_source_ = std::max(widest_source_, run.source_row_bytes);
      if (run.source->chunk_bytes() > kChunkBytes) wanted += run.source->chunk_bytes();
    }
    chunk_bytes_ = std::clamp(wanted, kChunkBytes, kStripBytes);
    if (row_bytes_ > 0 && row_bytes_ < chunk_bytes_) chunk_bytes_ -= chunk_bytes_ % row_bytes_;
  }

  void read(uint64_t offset, std::span<char> out) const override {
    const uint64_t block_bytes = std::max(4 * kChunkBytes, chunk_bytes_);
    while (!out.empty()) {
      const uint64_t column = offset % row_bytes_;
      const uint64_t rows = std::min(out.size() / row_bytes_, block_bytes / widest_source_);
      uint64_t done = rows * row_bytes_;
      if (column == 0 && rows > 1) {
        read_rows(offset / row_bytes_, rows, out.data());
      } else {
        done = std::min<uint64_t>(out.size(), row_bytes_ - column);
        for_each_piece(offset, done,
                       [&, at = out](const Run& run, uint64_t from, uint64_t n) mutable {
                         run.source->read(from, at.first(n));
                         at = at.subspan(n);
                       });
      }
      offset += done;
      out = out.subspan(done);
    }
  }

  void stream(uint64_t offset, uint64_t length, ByteSink& sink) const override {
    if (length == 0) return;
    const std::vector<StorageRange> pieces = split(offset, length);
    if (pieces.empty()) stream_in_chunks(offset, length, chunk_bytes_, sink);
    for (const StorageRange& piece : pieces) piece.storage->stream(piece.start, piece.length, sink);
  }

  std::vector<StorageRange> split(uint64_t start, uint64_t length) const override {
    std::vector<StorageRange> pieces;
    if (length > row_bytes_ && (row_bytes_ < kChunkBytes || chunk_bytes_ >= 2 * row_bytes_))
      return pieces;
    for_each_piece(start, length, [&](const Run& run, uint64_t from, uint64_t count) {
      pieces.push_back({run.source, from, count});
    });
    return pieces;
  }

  uint64_t chunk_bytes() const override { return chunk_bytes_; }

 private:
  static std::string describe(const std::vector<Run>& runs) {
    std::string operation = "rows";
    for (const Run& run : runs)
      operation += text(" {}:{}+{}", run.source_row_bytes, run.start, run.length);
    return operation;
  }

  static Sources sources_of(const std::vector<Run>& runs) {
    Sources sources;
    for (const Run& run : runs) sources.push_back(run.source);
    return sources;
  }

  // One read per source, where row by row would be thousands.
  void read_rows(uint64_t first, uint64_t count, char* out) const {
    const auto block = std::make_unique_for_overwrite<char[]>(count * widest_source_);
    for (const Run& run : runs_) {
      if (run.length == 0) continue;
      run.source->read(first * run.source_row_bytes, {block.get(), count * run.source_row_bytes});
      for (uint64_t row = 0; row < count; ++row)
        std::memcpy(out + row * row_bytes_, &block[row * run.source_row_bytes + run.start],
                    run.length);
      out += run.length;
    }
  }

  template <class Visit>
  void for_each_piece(uint64_t offset, uint64_t length, Visit visit) const {
    uint64_t column = offset % row_bytes_;
    for (uint64_t row = offset / row_bytes_; length > 0; ++row) {
      for (const Run& run : runs_) {
        const uint64_t skipped = std::min(column, run.length);
        const uint64_t count = std::min(length, run.length - skipped);
        if (count > 0) visit(run, row * run.source_row_bytes + run.start + skipped, count);
        column -= skipped;
        length -= count;
      }
    }
  }

  std::vector<Run> runs_;
  uint64_t row_bytes_ = 0;
  uint64_t widest_source_ = 1;
  uint64_t chunk_bytes_;
};

uint64_t count_of(const Ints& shape, size_t first, size_t last) {
  uint64_t count = 1;
  for (size_t axis = first; axis < last; ++axis) count *= static_cast<uint64_t>(shape[axis]);
  return count;
}

// The bytes that the axes from `axis` on span.
uint64_t bytes_from(const Tensor& tensor, size_t axis) {
  const auto bits = static_cast<uint64_t>(bit_width(tensor.dtype()));
  if (!is_readable(tensor) || bits % 8 != 0 || axis > tensor.shape().size())
    throw Error(
        text("{}{} cannot be rearranged along axis {}", tensor.dtype(), tensor.shape(), axis));
  return bits / 8 * count_of(tensor.shape(), axis, tensor.shape().size());
}

}  // namespace

Tensor Tensor::reshaped(Ints shape) const {
  Tensor result(dtype_, std::move(shape), storage_);
  if (result.size() != size() || !storage_)
    throw Error(text("{}{} cannot be reshaped to {}", dtype_, shape_, result.shape()));
  return result;
}

Tensor Tensor::concat(const std::vector<Tensor>& parts, size_t axis) {
  const Tensor& first = parts.at(0);
  Ints shape = first.shape();
  int64_t total = 0;
  std::vector<Rows::Run> runs;
  for (const Tensor& part : parts) {
    const bool has_axis = axis < shape.size() && axis < part.shape().size();
    if (has_axis) shape[axis] = part.shape()[axis];
    if (!has_axis || part.dtype() != first.dtype() || part.shape() != shape)
      throw Error(text("{}{} and {}{} cannot be joined along axis {}", first.dtype(), first.shape(),
                       part.dtype(), part.shape(), axis));
    total += shape[axis];
    runs.push_back({part.storage(), bytes_from(part, axis), 0, bytes_from(part, axis)});
  }
  shape[axis] = total;
  return {first.dtype(), std::move(shape), std::make_shared<Rows>(std::move(runs))};
}

Tensor Tensor::interleave(const std::vector<Tensor>& parts, size_t axis) {
  Ints shape = parts.at(0).shape();
  shape.at(axis) *= static_cast<int64_t>(parts.size());
  std::vector<Tensor> slabs;
  for (const Tensor& part : parts) {
    Ints split = part.shape();
    split.insert(split.begin() + static_cast<ptrdiff_t>(std::min(axis + 1, split.size())), 1);
    slabs.push_back(part.reshaped(std::move(split)));
  }
  return concat(slabs, axis + 1).reshaped(std::move(shape));
}

Tensor Tensor::sliced(size_t axis, int64_t start, int64_t length) const {
  if (axis >= shape_.size() || start < 0 || length < 0 || length > shape_[axis] - start)
    throw Error(text("{} has no {} elements from {} along axis {}", shape_, length, start, axis));
  const uint64_t slab = bytes_from(*this, axis + 1);
  Ints shape = shape_;
  shape[axis] = length;
  const Rows::Run run{storage_, bytes_from(*this, axis), slab * static_cast<uint64_t>(start),
                      slab * static_cast<uint64_t>(length)};
  return {dtype_, std::move(shape), std::make_shared<Rows>(std::vector{run})};
}

Tensor Tensor::transposed(const Ints& permutation) const {
  Ints order(shape_.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_permutation(permutation, order))
    throw Error(text("{} is not a permutation of the axes of {}", permutation, shape_));

  // Bringing a run of axes forward is a batched matrix transpose; one is enough for a weight.
  Tensor result = reshaped(shape_);
  for (size_t front = 0; front < order.size(); ++front) {
    const auto first =
        static_cast<size_t>(std::ranges::find(order, permutation[front]) - order.begin());
    if (first == front) continue;
    size_t last = first + 1;
    while (last < order.size() && order[last] == permutation[front + last - first]) ++last;
    Ints shape = result.shape();
    auto storage = transposed_storage(result.storage(), count_of(shape, front, first),
                                      count_of(shape, first, last), bytes_from(result, last));
    for (Ints* axes : {&shape, &order})
      std::rotate(axes->data() + front, axes->data() + first, axes->data() + last);
    result = Tensor(dtype_, std::move(shape), std::move(storage));
  }
  return result;
}

}  // namespace graft
