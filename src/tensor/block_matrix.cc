#include "tensor/block_matrix.h"

#include <algorithm>
#include <mutex>

#include "graft/error.h"
#include "graft/format.h"
#include "tensor/recipe.h"

namespace graft {
namespace {

using recipes::Pass;

// Rows are rounded in any order, and some more than once. So each has an entry of its own, which
// also makes the total the same with any number of threads.
class Ledger {
 public:
  explicit Ledger(int64_t rows) : rows_(static_cast<size_t>(rows)) {}

  void enter(int64_t first, const std::vector<RowRounder::Loss>& losses) {
    const std::scoped_lock lock(mutex_);
    losses_.resize(rows_, {.numbers = kMissing});
    std::ranges::copy(losses, losses_.begin() + first);
  }

  std::optional<double> relative_error() {
    const std::scoped_lock lock(mutex_);
    if (losses_.size() < rows_) return std::nullopt;
    RowRounder::Loss total;
    for (const RowRounder::Loss& loss : losses_) {
      if (loss.numbers == kMissing) return std::nullopt;
      total += loss;
    }
    return total.relative();
  }

 private:
  static constexpr double kMissing = -1;

  std::mutex mutex_;
  size_t rows_;
  std::vector<RowRounder::Loss> losses_;
};

void read_through(const Tensor& tensor) {
  struct Nowhere final : ByteSink {
    void write(std::string_view /*bytes*/) override {}
  } nowhere;
  tensor.storage()->stream(0, tensor.byte_size(), nowhere);
}

Tensor one_code_to_a_byte(const Tensor& packed, int bits, int64_t columns) {
  return bits == 8 ? packed : recipes::unpack(packed, bits, columns);
}

}  // namespace

void throw_not_finite(const std::string& name) {
  throw Error(text("the weight {} holds NaN or infinity, and cannot be quantised", quote(name)),
              "mend the model, or leave that weight as it is with the option exclude");
}

BlockMatrix round_to_blocks(const Tensor& matrix, BlockFormat format, DType scale_type,
                            const std::string& name, const GridRule& rule) {
  const int64_t rows = matrix.shape().at(0), columns = matrix.shape().at(1);
  const int64_t blocks = format.blocks(columns), code_bytes = blocks * format.block_bytes();
  const int64_t zero_bytes = format.zero_point_bytes(columns);
  const DType dtype = matrix.dtype();
  const auto ledger = std::make_shared<Ledger>(rows);

  Pass pass{
      .name = text("round to {} bits in blocks of {}{}", format.bits, format.block_size, rule.name),
      .sources = {{matrix, columns}},
      .results = {{DType::uint8, {rows, blocks, format.block_bytes()}, code_bytes},
                  {scale_type, {rows, blocks}, blocks}}};
  if (!format.symmetric) pass.results.push_back({DType::uint8, {rows, zero_bytes}, zero_bytes});
  pass.compute = [=](const Pass::Blocks& part) {
    RowRounder rounder(format, columns, scale_type);
    std::vector<RowRounder::Loss> losses;
    for (int64_t row = 0; row < part.count; ++row) {
      if (!rounder.take(dtype, part.sources[0] + row * columns * bit_width(dtype) / 8, rule.refine))
        throw_not_finite(name);
      losses.push_back(rounder.round());
      rounder.store({part.results[0] + row * code_bytes,
                     part.results[1] + row * blocks * bit_width(scale_type) / 8,
                     format.symmetric ? nullptr : part.results[2] + row * zero_bytes});
    }
    ledger->enter(part.first, losses);
  };

  const std::vector<Tensor> results = recipes::results_of(std::move(pass));
  return {.format = format,
          .columns = columns,
          .codes = results[0],
          .scales = results[1],
          .zero_points = format.symmetric ? std::nullopt : std::optional(results[2]),
          .error = [ledger, codes = results[0]] {
            if (!ledger->relative_error()) read_through(codes);
            return ledger->relative_error().value_or(0);
          }};
}

uint64_t BlockMatrix::byte_size() const {
  return static_cast<uint64_t>(rows() * format.row_bytes(columns, scales.dtype()));
}

Tensor BlockMatrix::unpacked_codes() const {
  const int64_t stored = format.blocks(columns) * format.block_size;
  const Tensor all =
      one_code_to_a_byte(codes.reshaped({rows(), stored * format.bits / 8}), format.bits, stored);
  return stored == columns ? all : all.sliced(1, 0, columns);
}

Tensor BlockMatrix::unpacked_zero_points() const {
  return zero_points ? one_code_to_a_byte(*zero_points, format.bits, format.blocks(columns))
                     : filled_with_byte(DType::uint8, scales.shape(),
                                        static_cast<uint8_t>(format.middle_code()));
}

Tensor BlockMatrix::numbers() const {
  const int64_t width = columns, size = format.block_size, blocks = format.blocks(columns);
  const auto compute = [=](const Pass::Blocks& part) {
    for (int64_t row = 0; row < part.count; ++row) {
      const uint8_t* code = part.source<uint8_t>(0) + row * width;
      const uint8_t* zero = part.source<uint8_t>(1) + row * blocks;
      const float* step = part.source<float>(2) + row * blocks;
      float* out = part.result<float>(0) + row * width;
      for (int64_t block = 0; block < blocks; ++block)
        for (int64_t i = block * size; i < std::min(width, (block + 1) * size); ++i)
          out[i] = static_cast<float>(code[i] - zero[block]) * step[block];
    }
  };
  return recipes::results_of({text("numbers of blocks of {}", size),
                              {{unpacked_codes(), width},
                               {unpacked_zero_points(), blocks},
                               {recipes::cast(scales, DType::float32), blocks}},
                              {{DType::float32, {rows(), width}, width}},
                              compute})[0];
}

}  // namespace graft
