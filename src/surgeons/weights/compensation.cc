#include "surgeons/weights/compensation.h"

#include <Eigen/Cholesky>
#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <numbers>
#include <numeric>
#include <thread>

#include "graft/error.h"
#include "tensor/block_matrix.h"
#include "tensor/recipe.h"

namespace graft::weights {
namespace {

using Eigen::Index;
using Eigen::MatrixXf;

// Rows that are rounded together, and columns whose corrections are gathered in one product.
constexpr Index kTileRows = 128, kPanel = 32;
// How far a row may move, in steps and as a root mean square. Rounding alone gives 0.29. A row
// that strays further is rounded again with the next of these limits on each correction.
constexpr double kFurthest = 0.65;
constexpr float kReaches[] = {8, 4, 2, 1, 0.5F, 0, 0};
constexpr float kPi = std::numbers::pi_v<float>;

// A few tokens have activations thousands of times the others', so the mean would not do.
float typical_of(std::vector<float> diagonal) {
  std::erase(diagonal, 0.0F);
  if (diagonal.empty()) return 1;
  const auto middle = diagonal.begin() + std::ssize(diagonal) / 2;
  std::ranges::nth_element(diagonal, middle);
  return *middle;
}

}  // namespace

Compensator::Compensator(std::vector<float> covariance, int64_t columns, int64_t samples)
    : columns_(columns), order_(static_cast<size_t>(columns)), factor_(covariance.size()) {
  const Eigen::Map<const MatrixXf> given(covariance.data(), columns, columns);
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int64_t i) { return std::pair(given(i, i), i); });
  std::vector<float> diagonal;
  for (const int64_t i : order_) diagonal.push_back(given(i, i));
  const float typical = typical_of(diagonal);

  // Correlations that few samples show are mostly chance, and are trusted less.
  const float doubt = 0.01F + 0.5F * static_cast<float>(columns) / static_cast<float>(samples);
  Eigen::Map<MatrixXf> factor(factor_.data(), columns, columns);
  // Rounding may keep the matrix from being positive definite, until its diagonal outweighs that.
  for (float margin = 1e-4F;; margin *= 10) {
    if (margin > 1e3F) throw Error("the covariance of an input is not finite");
    damping_.clear();
    for (Index j = 0; j < columns; ++j) {
      for (Index i = j; i < columns; ++i) factor(i, j) = given(order_[i], order_[j]) / typical;
      factor(j, j) += damping_.emplace_back(doubt + margin * factor(j, j));
    }
    if (Eigen::LLT<Eigen::Ref<MatrixXf>>(factor).info() == Eigen::Success &&
        factor.diagonal().allFinite())
      break;
  }
  stakes_.resize(order_.size());
  for (Index j = 0; j < columns; ++j) {
    const float root = factor(j, j);
    costs_.push_back(root * root);
    factor.col(j).head(j).setZero();
    factor.col(j).tail(columns - j) /= root;
    // Its corrections add up to a normal noise, which damps the period of the rounding error.
    const float variance = factor.col(j).tail(columns - j - 1).squaredNorm() / 12;
    stakes_[order_[j]] = {root * root, std::exp(-2 * kPi * kPi * variance)};
  }
}

// Some rows of a weight, with their columns in the compensator's order.
class Compensator::Tile {
 public:
  Tile(const Compensator& compensator, const Tensor& numbers, Index first, Index rows)
      : owner_(compensator),
        factor_(compensator.factor_.data(), compensator.columns_, compensator.columns_),
        first_(first),
        rows_(rows),
        columns_(compensator.columns_),
        stored_(static_cast<size_t>(rows * columns_)),
        numbers_(rows, columns_) {
    numbers.storage()->read(
        static_cast<uint64_t>(first * columns_) * sizeof(float),
        {reinterpret_cast<char*>(stored_.data()), stored_.size() * sizeof(float)});
    for (Index j = 0; j < columns_; ++j)
      for (Index row = 0; row < rows; ++row)
        numbers_(row, j) = stored_[row * columns_ + owner_.order_[j]];
  }

  double squares() const { return numbers_.cast<double>().squaredNorm(); }

  // Of the results, from some of the rows.
  double output_squares() const {
    constexpr Index kSampledRows = 16;
    const Index rows = std::min(rows_, kSampledRows);
    const MatrixXf some = numbers_(Eigen::seqN(0, rows, rows_ / rows), Eigen::all);
    const MatrixXf mixed = some * factor_;
    return output_squares_of(some, mixed) * static_cast<double>(rows_) / static_cast<double>(rows);
  }

  /// Gives the sums of squares of the change, and of what that changes in the results.
  std::pair<double, double> round(const Target& target, DType scale_type, const std::string& name,
                                  const OutputFile& file) const {
    Rounding rounding = start(target.format, scale_type, name);
    for (const float reach : kReaches) {
      choose_codes(rounding, target.format);
      const Eigen::ArrayXd moved = rounding.errors.cast<double>().rowwise().squaredNorm();
      const Eigen::ArrayXd step = rounding.steps.cast<double>().array().square().rowwise().mean();
      const auto strays = (moved > kFurthest * kFurthest * step * columns_).eval();
      if (!strays.any()) break;
      rounding.reaches = strays.select(reach, rounding.reaches);
    }
    write(rounding.rows, target, scale_type, file);
    return {rounding.errors.cast<double>().squaredNorm(),
            output_squares_of(rounding.errors, rounding.aims)};
  }

 private:
  struct Rounding {
    std::vector<RowRounder> rows;
    /// For each row and block.
    MatrixXf steps, inverses, zeros;
    /// By how many steps a correction may move a number of each row.
    Eigen::ArrayXf reaches;
    /// `aims` is what each column should come to, and in the end how far it is from that.
    MatrixXf aims, errors;
  };

  Rounding start(const BlockFormat& format, DType scale_type, const std::string& name) const {
    const Index blocks = format.blocks(columns_);
    const MatrixXf by_block(rows_, blocks);
    Rounding rounding{
        .rows = std::vector(rows_, RowRounder(format, columns_, scale_type)),
        .steps = by_block,
        .inverses = by_block,
        .zeros = by_block,
        .reaches = Eigen::ArrayXf::Constant(rows_, static_cast<float>(format.highest_code())),
        .errors = MatrixXf(rows_, columns_)};
    const RowRounder::Refine search = [&](size_t first, auto numbers, RowRounder::Grid usual) {
      // The errors of 8 bits are too small to be worth the time.
      if (format.bits == 8) return usual;
      return best_grid(format, numbers, std::span(owner_.stakes_).subspan(first), usual);
    };
    for (Index row = 0; row < rows_; ++row) {
      if (!rounding.rows[row].take(DType::float32, &stored_[row * columns_], search))
        throw_not_finite(name);
      const Grids grids = rounding.rows[row].grids();
      rounding.steps.row(row) = Eigen::RowVectorXf::Map(grids.steps, blocks);
      rounding.inverses.row(row) = Eigen::RowVectorXf::Map(grids.inverses, blocks);
      rounding.zeros.row(row) = Eigen::RowVectorXf::Map(grids.zeros, blocks);
    }
    return rounding;
  }

  void choose_codes(Rounding& rounding, const BlockFormat& format) const {
    auto& [rounders, steps, inverses, zeros, reaches, aims, errors] = rounding;
    aims = numbers_;
    const auto highest = static_cast<float>(format.highest_code());
    for (Index end = columns_; end > 0; end -= kPanel) {
      const Index start = std::max<Index>(end - kPanel, 0), done = columns_ - end;
      aims.middleCols(start, end - start).noalias() +=
          errors.rightCols(done) * factor_.block(end, start, done, end - start);
      for (Index j = end - 1; j >= start; --j) {
        const Index column = owner_.order_[j], block = column / format.block_size;
        aims.col(j).noalias() +=
            errors.middleCols(j + 1, end - j - 1) * factor_.col(j).segment(j + 1, end - j - 1);
        for (Index row = 0; row < rows_; ++row) {
          const float own = numbers_(row, j) * inverses(row, block);
          const float place =
              zeros(row, block) + std::clamp(aims(row, j) * inverses(row, block),
                                             own - reaches[row], own + reaches[row]);
          // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is not negative, and lround is slow.
          const auto code = static_cast<uint8_t>(std::min(std::max(0.0F, place), highest) + 0.5F);
          const float rounded = (static_cast<float>(code) - zeros(row, block)) * steps(row, block);
          rounders[row].codes()[column] = code;
          errors(row, j) = numbers_(row, j) - rounded;
          aims(row, j) -= rounded;
        }
      }
    }
  }

  // `mixed` is `matrix` times the factor. The damping is no part of what the data showed.
  double output_squares_of(const MatrixXf& matrix, const MatrixXf& mixed) const {
    double sum = 0;
    for (Index j = 0; j < columns_; ++j)
      sum += double{owner_.costs_[j]} * mixed.col(j).squaredNorm() -
             double{owner_.damping_[j]} * matrix.col(j).squaredNorm();
    return std::max(sum, 0.0);
  }

  void write(std::vector<RowRounder>& rounders, const Target& target, DType scale_type,
             const OutputFile& file) const {
    const BlockFormat& format = target.format;
    const Index code_bytes = format.blocks(columns_) * format.block_bytes();
    const Index scale_bytes = format.blocks(columns_) * bit_width(scale_type) / 8;
    const Index zero_bytes = format.zero_point_bytes(columns_);
    std::string codes(rows_ * code_bytes, 0), scales(rows_ * scale_bytes, 0),
        zeros(rows_ * zero_bytes, 0);
    for (Index row = 0; row < rows_; ++row)
      rounders[row].store(
          {&codes[row * code_bytes], &scales[row * scale_bytes], &zeros[row * zero_bytes]});
    file.write(target.codes + first_ * code_bytes, codes);
    file.write(target.scales + first_ * scale_bytes, scales);
    file.write(target.zero_points + first_ * zero_bytes, zeros);
  }

  const Compensator& owner_;
  Eigen::Map<const MatrixXf> factor_;
  Index first_, rows_, columns_;
  std::vector<float> stored_;
  MatrixXf numbers_;
};

std::vector<Compensator::Loss> Compensator::round(const Tensor& matrix, DType scale_type,
                                                  const std::string& name,
                                                  const std::vector<Target>& targets,
                                                  const OutputFile& file,
                                                  const std::function<void()>& checkpoint) const {
  const Tensor numbers = recipes::cast(matrix, DType::float32);
  const Index rows = matrix.shape()[0], tiles = (rows + kTileRows - 1) / kTileRows;
  std::vector<std::vector<Loss>> by_tile(tiles);
  std::atomic<Index> next = 0;
  const auto take_tiles = [&](const std::function<void()>& between) {
    try {
      for (Index at = next++; at < tiles; at = next++) {
        const Tile tile(*this, numbers, at * kTileRows, std::min(kTileRows, rows - at * kTileRows));
        const double squares = tile.squares(), output_squares = tile.output_squares();
        for (const Target& target : targets) {
          const auto [errors, output_errors] = tile.round(target, scale_type, name, file);
          by_tile[at].push_back({{squares, errors}, {output_squares, output_errors}});
        }
        between();
      }
    } catch (...) {
      next = tiles;
      throw;
    }
  };
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min<Index>(std::thread::hardware_concurrency(), tiles))
    helpers.push_back(std::async(std::launch::async, take_tiles, [] {}));
  take_tiles(checkpoint);
  for (std::future<void>& helper : helpers) helper.get();

  std::vector<Loss> losses(targets.size());
  for (const std::vector<Loss>& tile : by_tile) {
    for (size_t i = 0; i < losses.size(); ++i) {
      losses[i].weights += tile[i].weights;
      losses[i].outputs += tile[i].outputs;
    }
  }
  return losses;
}

}  // namespace graft::weights
