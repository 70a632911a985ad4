// Each recipe against an element-by-element reference, by every route that bytes can take.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "graft/error.h"
#include "graft/text.h"
#include "tensor/storage.h"

namespace graft {
namespace {

Tensor random_tensor(DType dtype, const Ints& shape) {
  static std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): repeatable.
  const uint64_t size = Tensor::zeros(dtype, shape).byte_size();
  std::vector<uint64_t> words(size / 8 + 1);
  std::ranges::generate(words, std::ref(random));
  return Tensor::from_bytes(dtype, shape, {reinterpret_cast<const char*>(words.data()), size});
}

size_t cell_of(const Tensor& tensor) { return static_cast<size_t>(bit_width(tensor.dtype()) / 8); }

// Joins what `element` gives for each index of `shape`, in row-major order.
template <class Element>
std::string tabulate(const Ints& shape, Element element) {
  std::string bytes;
  Ints index(shape.size());
  for (int64_t left = Tensor::zeros(DType::uint8, shape).size(); left > 0; --left) {
    bytes += element(index);
    for (size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];) index[axis] = 0;
  }
  return bytes;
}

std::string element_at(const Tensor& tensor, const Ints& index) {
  int64_t flat = 0;
  for (size_t axis = 0; axis < index.size(); ++axis)
    flat = flat * tensor.shape()[axis] + index[axis];
  std::string bytes(cell_of(tensor), '\0');
  tensor.storage()->read(static_cast<uint64_t>(flat) * bytes.size(), bytes);
  return bytes;
}

struct Appender final : ByteSink {
  std::string bytes;
  void write(std::string_view more) override { bytes += more; }
};

struct Canvas final : SeekableSink {
  std::string bytes;
  uint64_t at = 0;
  void write(std::string_view more) override {
    bytes.resize(std::max<size_t>(bytes.size(), at + more.size()));
    at += more.copy(&bytes[at], more.size());
  }
  uint64_t position() const override { return at; }
  void seek(uint64_t position) override { at = position; }
};

void expect_bytes(const Tensor& tensor, const std::string& expected) {
  SCOPED_TRACE(text("{}{}", tensor.dtype(), tensor.shape()));
  EXPECT_TRUE(tensor.bytes() == expected);
  Canvas canvas;
  canvas.write("before");
  tensor.storage()->stream(0, expected.size(), canvas);
  canvas.write("after");
  EXPECT_TRUE(canvas.bytes == "before" + expected + "after");
  for (const size_t start : {size_t{0}, size_t{1}, expected.size() / 3}) {
    if (start >= expected.size()) continue;
    const size_t length = expected.size() - start - start / 2;
    Appender appender;
    tensor.storage()->stream(start, length, appender);
    EXPECT_TRUE(appender.bytes == expected.substr(start, length)) << "from " << start;
  }
}

void expect_transposes(const Tensor& source, const Ints& permutation) {
  const Tensor result = source.transposed(permutation);
  Ints from(permutation.size());
  expect_bytes(result, tabulate(result.shape(), [&](const Ints& index) {
                 for (size_t axis = 0; axis < index.size(); ++axis)
                   from[static_cast<size_t>(permutation[axis])] = index[axis];
                 return element_at(source, from);
               }));
}

TEST(Recipes, TransposeByEveryPermutation) {
  for (const Ints& shape : {Ints{2, 3, 4, 5}, Ints{3, 1, 9, 2}, Ints{2, 0, 3, 2}}) {
    Ints permutation = {0, 1, 2, 3};
    do expect_transposes(random_tensor(DType::float16, shape), permutation);
    while (std::ranges::next_permutation(permutation).found);
  }
}

TEST(Recipes, TransposeEveryCellSizeWithRaggedEdges) {
  for (const DType dtype :
       {DType::uint8, DType::float16, DType::float32, DType::int64, DType::complex128})
    for (const Ints& shape : {Ints{16, 16}, Ints{531, 83}, Ints{3, 150}})
      expect_transposes(random_tensor(dtype, shape), {1, 0});
}

// Wide cells make these larger than a strip or a tile, and yet quick to check.
TEST(Recipes, TransposeMatricesLargerThanAStrip) {
  for (const Ints& shape : {Ints{17'000, 3, 1000}, Ints{50, 700, 1000}, Ints{3, 2, 3'000'000}}) {
    const Tensor source = random_tensor(DType::uint8, shape);
    const std::string bytes = source.bytes();
    expect_bytes(source.transposed({1, 0, 2}), tabulate({shape[1], shape[0]}, [&](const Ints& at) {
                   return bytes.substr(static_cast<size_t>((at[1] * shape[1] + at[0]) * shape[2]),
                                       static_cast<size_t>(shape[2]));
                 }));
  }
}

TEST(Recipes, ConcatSliceAndInterleaveAlongEveryAxis) {
  for (size_t axis = 0; axis < 3; ++axis) {
    const auto part = [&](int64_t size) {
      Ints shape = {3, 4, 5};
      shape[axis] = size;
      return random_tensor(DType::float32, shape);
    };
    const Tensor a = part(2);
    const Tensor b = part(6);
    const Tensor c = part(6);
    const Tensor joined = Tensor::concat({a, part(0), b}, axis);
    expect_bytes(joined, tabulate(joined.shape(), [&](Ints index) {
                   if (index[axis] < 2) return element_at(a, index);
                   index[axis] -= 2;
                   return element_at(b, index);
                 }));
    expect_bytes(joined.sliced(axis, 2, 6), b.bytes());
    expect_bytes(joined.sliced(axis, 8, 0), "");
    const Tensor mixed = Tensor::interleave({b, c}, axis);
    expect_bytes(mixed, tabulate(mixed.shape(), [&](Ints index) {
                   const Tensor& source = index[axis] % 2 ? c : b;
                   index[axis] /= 2;
                   return element_at(source, index);
                 }));
  }
}

TEST(Recipes, RowsLongerThanAChunk) {
  const Tensor a = random_tensor(DType::uint8, {3, 300'000});
  const Tensor b = random_tensor(DType::uint8, {3, 7});
  std::string expected;
  for (size_t row = 0; row < 3; ++row)
    expected += a.bytes().substr(row * 300'000, 300'000) + b.bytes().substr(row * 7, 7);
  expect_bytes(Tensor::concat({a, b}, 1), expected);
}

struct Metered final : Storage {
  mutable uint64_t bytes_read = 0;
  void read(uint64_t /*offset*/, std::span<char> out) const override {
    bytes_read += out.size();
    std::fill_n(out.data(), out.size(), 0);
  }
  std::string identity() const override { return "metered"; }
};

TEST(Recipes, PackingTransposedWeightsReadsThemOnce) {
  const auto source = std::make_shared<Metered>();
  const Tensor weight = Tensor(DType::int64, {512, 512}, source).transposed({1, 0});
  const Tensor packed = Tensor::concat({weight, weight, weight}, 1);
  Appender sink;
  packed.storage()->stream(0, packed.byte_size(), sink);
  EXPECT_EQ(source->bytes_read, packed.byte_size());
}

TEST(Recipes, RefuseWhatCannotBeDone) {
  const Tensor matrix = Tensor::zeros(DType::float32, {2, 3});
  EXPECT_THROW(matrix.reshaped({7}), Error);
  EXPECT_THROW(matrix.transposed({0, 0}), Error);
  EXPECT_THROW(matrix.sliced(1, 2, 2), Error);
  EXPECT_THROW(Tensor::concat({matrix, matrix.reshaped({3, 2})}, 0), Error);
  EXPECT_THROW(Tensor::zeros(DType::int4, {2, 2}).transposed({1, 0}), Error);
}

}  // namespace
}  // namespace graft
