// Each recipe against an element-by-element reference, by every route that bytes can take.
#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numeric>
#include <random>

#include "graft/error.h"
#include "graft/recipes.h"
#include "graft/text.h"
#include "platform/staged_file.h"
#include "surgeons/quantization/int8_blocks.h"
#include "tensor/extents.h"
#include "tensor/storage.h"
#include "tensor/write_plan.h"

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

// What a file of these tensors holds, one after another.
std::string written(const std::vector<Tensor>& tensors, size_t threads,
                    const CountBytes& count = {}) {
  Extents extents;
  for (const Tensor& tensor : tensors) extents.append(tensor.storage(), tensor.byte_size());
  const std::filesystem::path path =
      text("{}recipes-{}", testing::TempDir(), std::random_device()());
  StagedFile file(path, path.string() + ".hidden");
  write_extents(extents, file.contents(), count, threads);
  file.publish();
  std::string bytes = File(path).read_all();
  std::filesystem::remove(path);
  return bytes;
}

void expect_bytes(const Tensor& tensor, const std::string& expected) {
  SCOPED_TRACE(text("{}{}", tensor.dtype(), tensor.shape()));
  EXPECT_TRUE(tensor.bytes() == expected);
  const Tensor edge = Tensor::from_bytes(DType::uint8, {3}, "abc");
  for (const size_t threads : {1, 16})
    EXPECT_TRUE(written({edge, tensor, edge}, threads) == "abc" + expected + "abc") << threads;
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

TEST(Recipes, TransposingBackGivesTheSource) {
  const Tensor source = random_tensor(DType::float32, {2, 3, 4});
  const Tensor turned = source.transposed({0, 2, 1});
  EXPECT_EQ(turned.transposed({0, 2, 1}).storage(), source.storage());
  expect_transposes(turned.reshaped({2, 3, 4}), {0, 2, 1});
  expect_transposes(turned.reshaped({4, 3, 2}), {1, 0, 2});
}

TEST(Recipes, ACastDoesNotKeepTransposesFromCancelling) {
  std::vector<double> numbers(24);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor source = Tensor::from_reals(DType::bfloat16, {2, 3, 4}, numbers);
  for (const Ints& order : {Ints{0, 2, 1}, Ints{1, 0, 2}}) {
    const Tensor turned = source.transposed(order), wide = recipes::cast(turned, DType::float32);
    EXPECT_EQ(wide.transposed(order).reals(), numbers);
    EXPECT_EQ(wide.transposed(order).storage()->depth(), 1);
    const Tensor part = turned.sliced(0, 0, 1);
    EXPECT_EQ(recipes::cast(part, DType::float16).transposed(order).reals(),
              part.transposed(order).reals());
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

// It overrides only what it must, and so stands for any storage that is no recipe.
struct Metered final : Storage {
  explicit Metered(const Tensor& held) : inner(held.storage()) {}
  void read(uint64_t offset, std::span<char> out) const override {
    ++calls;
    bytes_read += out.size();
    inner->read(offset, out);
  }
  std::string identity() const override { return "metered " + inner->identity(); }

  std::shared_ptr<const Storage> inner;
  mutable std::atomic<uint64_t> calls = 0, bytes_read = 0;
};

Tensor metered(const Tensor& tensor) {
  return {tensor.dtype(), tensor.shape(), std::make_shared<Metered>(tensor)};
}

const Metered& meter_of(const Tensor& tensor) {
  return dynamic_cast<const Metered&>(*tensor.storage());
}

TEST(Recipes, PackingTransposedWeightsReadsThemOnce) {
  const Tensor source = metered(random_tensor(DType::int64, {512, 512}));
  const Tensor weight = source.transposed({1, 0});
  const Tensor packed = Tensor::concat({weight, weight, weight}, 1);
  Appender sink;
  packed.storage()->stream(0, packed.byte_size(), sink);
  EXPECT_EQ(meter_of(source).bytes_read, packed.byte_size());
}

// The index of the element of `source` that broadcasting puts at `index`.
Ints before_broadcast(const Tensor& source, const Ints& index) {
  Ints from(index.end() - std::ssize(source.shape()), index.end());
  for (size_t axis = 0; axis < from.size(); ++axis) from[axis] %= source.shape()[axis];
  return from;
}

TEST(Recipes, BroadcastAlongAnyAxes) {
  const std::pair<Ints, Ints> shapes[] = {
      {{}, {5}},        {{3, 1}, {2, 3, 4}}, {{2, 1, 3, 1}, {2, 5, 3, 2}},
      {{1, 0}, {3, 0}}, {{2, 1}, {2, 0}},    {{2, 1, 7}, {2, 5000, 7}}};
  for (const auto& [from, to] : shapes) {
    const Tensor source = random_tensor(DType::int64, from);
    expect_bytes(recipes::broadcast(source, to), tabulate(to, [&](const Ints& index) {
                   return element_at(source, before_broadcast(source, index));
                 }));
  }
}

TEST(Recipes, ArithmeticBroadcastsBothOperands) {
  const Tensor a = Tensor::from_reals(DType::bfloat16, {2, 1}, {1, -2});
  const Tensor b = Tensor::from_reals(DType::float16, {3}, {4, 9, 0.25});
  const Tensor result = recipes::apply(recipes::Binary::subtract, recipes::cast(a, DType::float16),
                                       recipes::apply(recipes::Unary::square_root, b));
  EXPECT_EQ(result.shape(), (Ints{2, 3}));
  expect_bytes(result,
               Tensor::from_reals(DType::float16, {6}, {-1, -2, 0.5, -4, -5, -2.5}).bytes());
}

TEST(Recipes, CastAnOddNumberOfNibbles) {
  for (const int64_t count : {0, 7, 600'001}) {
    const Tensor bytes = random_tensor(DType::uint8, {count});
    std::string low = bytes.bytes();
    for (char& byte : low) byte &= 0xf;
    const Tensor wide = recipes::cast(recipes::cast(bytes, DType::uint4), DType::float32);
    expect_bytes(recipes::cast(wide, DType::uint8), low);
  }
}

TEST(Recipes, KnowWhichCastsRuntimesAgreeOn) {
  const auto is_defined = [](double number, DType to) {
    return recipes::cast_is_defined(Tensor::from_reals(DType::float32, {2}, {1, number}), to);
  };
  EXPECT_TRUE(is_defined(-128.9, DType::int8));
  EXPECT_FALSE(is_defined(128, DType::int8));
  EXPECT_FALSE(is_defined(NAN, DType::int64));
  EXPECT_TRUE(is_defined(INFINITY, DType::float8e4m3fn));
  EXPECT_FALSE(is_defined(INFINITY, DType::float8e4m3fnuz));
}

TEST(Recipes, ReduceShortAndLongRuns) {
  using recipes::Reduction;
  for (const int64_t run : {3, 70'001}) {
    std::vector<double> numbers(static_cast<size_t>(2 * run), 1);
    numbers[1] = -5;
    numbers.back() = 4;
    const Tensor source = Tensor::from_reals(DType::float32, {2, run}, numbers);
    const auto expect = [&](Reduction reduction, size_t axis, const std::vector<double>& wanted) {
      const Tensor result = recipes::reduce(reduction, source, axis);
      EXPECT_EQ(result.shape(), (Ints{std::ssize(wanted), 1}));
      expect_bytes(result, Tensor::from_reals(DType::float32, result.shape(), wanted).bytes());
    };
    const auto length = static_cast<double>(run);
    expect(Reduction::minimum, 1, {-5, 1});
    expect(Reduction::maximum, 0, {4});
    expect(Reduction::largest_magnitude, 1, {5, 4});
    expect(Reduction::sum, 1, {length - 6, length + 3});
  }
}

TEST(Recipes, PackRowsIntoWholeBytes) {
  const Tensor codes = Tensor::from_ints(DType::uint8, {2, 3}, {1, 2, 3, 0, 1, 2});
  expect_bytes(recipes::pack(codes, 4), "\x21\x03\x10\x02");
  expect_bytes(recipes::pack(codes, 2), "\x39\x24");
  expect_bytes(recipes::pack(codes.reshaped({3, 2}), 4), "\x21\x03\x21");
  expect_bytes(recipes::unpack(recipes::pack(codes, 2), 2, 3), codes.bytes());
}

// Two results: each block's first byte, and all the rest.
std::vector<Tensor> heads_and_tails(const Tensor& source, int64_t block) {
  const int64_t blocks = (source.size() + block - 1) / block;
  const auto compute = [=](const recipes::Pass::Blocks& at) {
    for (int64_t i = 0; i < at.count; ++i) {
      at.results[0][i] = at.sources[0][i * block];
      std::copy_n(at.sources[0] + i * block + 1, block - 1, at.results[1] + i * (block - 1));
    }
  };
  return recipes::results_of(
      {"heads and tails",
       {{source, block}},
       {{DType::uint8, {blocks}}, {DType::uint8, {blocks, block - 1}, block - 1}},
       compute});
}

TEST(Recipes, AShortLastBlockIsFilledWithZeros) {
  const auto results = heads_and_tails(Tensor::from_bytes(DType::uint8, {5}, "abcde"), 3);
  EXPECT_EQ(written(results, 2), std::string("adbce\0", 6));
  expect_bytes(results[1], std::string("bce\0", 4));
}

TEST(Recipes, PassesWithUnlikeBlocksCompose) {
  for (const auto& [first, second] : {std::pair{4, 7}, std::pair{2004, 1999}}) {
    const Tensor source = random_tensor(DType::uint8, {first * second});
    const Tensor tails = heads_and_tails(source, first)[1];
    const Tensor held = Tensor::from_bytes(DType::uint8, tails.shape(), tails.bytes());
    expect_bytes(heads_and_tails(tails, second)[1], heads_and_tails(held, second)[1].bytes());
  }
}

TEST(Recipes, ASourceThatIsUsedAgainAndAgainIsReadOnce) {
  const Tensor one = metered(Tensor::from_reals(DType::float64, {1}, {1}));
  Tensor sum = one;
  for (int i = 0; i < 60; ++i) sum = recipes::apply(recipes::Binary::add, sum, sum);
  EXPECT_EQ(sum.reals()[0], 0x1p60);
  EXPECT_EQ(meter_of(one).calls, 1U);
}

TEST(Recipes, NameTheirSourcesApartFromTheirOperation) {
  const Tensor a = random_tensor(DType::float16, {2, 3}), b = random_tensor(DType::float16, {2, 3});
  const auto made_from = [](const Tensor& source) {
    return recipes::cast(source, DType::float32).storage();
  };
  const auto storage = made_from(a);
  ASSERT_EQ(storage->sources().size(), 1U);
  EXPECT_EQ(storage->sources()[0], a.storage());
  EXPECT_EQ(storage->operation(), made_from(b)->operation());
  EXPECT_EQ(storage->identity(), made_from(a)->identity());
  EXPECT_NE(storage->identity(), made_from(b)->identity());
  EXPECT_TRUE(a.storage()->operation().empty());
}

// A quantiser with zero points, made of the built-in recipes alone.
std::vector<Tensor> quantized_by_recipes(const Tensor& weight) {
  using recipes::apply, recipes::Binary, recipes::cast, recipes::Reduction;
  const Tensor blocks = weight.reshaped({weight.size() / 32, 32});
  const Tensor low = recipes::reduce(Reduction::minimum, blocks, 1);
  const Tensor range = apply(Binary::subtract, recipes::reduce(Reduction::maximum, blocks, 1), low);
  const Tensor scales = apply(Binary::divide, range, Tensor::from_reals(weight.dtype(), {}, {15}));
  const Tensor codes = apply(Binary::divide, apply(Binary::subtract, blocks, low), scales);
  return {recipes::pack(cast(codes, DType::uint8), 4), scales, low};
}

TEST(Writing, ReadsAWeightOnceForCodesScalesAndZeroPoints) {
  const Tensor q = metered(random_tensor(DType::float16, {512, 1024}));
  const Tensor k = metered(random_tensor(DType::float16, {64, 1024}));
  std::vector<Tensor> packed;
  std::string expected;
  for (size_t i = 0; i < 3; ++i) {
    packed.push_back(Tensor::concat({quantized_by_recipes(q)[i], quantized_by_recipes(k)[i]}, 0));
    expected += packed.back().bytes();
  }
  for (const size_t threads : {1, 2, 7}) {
    meter_of(q).bytes_read = meter_of(k).bytes_read = 0;
    EXPECT_TRUE(written(packed, threads) == expected);
    EXPECT_EQ(meter_of(q).bytes_read, q.byte_size());
    EXPECT_EQ(meter_of(k).bytes_read, k.byte_size());
  }
}

// With 16 threads a tile has 8 MiB, so each of these takes several.
TEST(Writing, ReadsATransposedWeightOnceAndInLongRuns) {
  constexpr std::pair<int64_t, int64_t> kShapes[] = {{512, 20'000}, {10'240, 1000}, {3200, 3200}};
  for (const auto& [rows, columns] : kShapes) {
    const Tensor source = metered(random_tensor(DType::float16, {rows, columns}));
    const auto [codes, scales, zeros] = surgeons::quantize_to_int8(source.transposed({1, 0}), 32);
    const std::string bytes = written({codes, scales}, 16);
    EXPECT_EQ(meter_of(source).bytes_read, source.byte_size());
    EXPECT_LE(meter_of(source).calls, source.byte_size() / (rows == 512 ? 8 << 10 : 128 << 10));
    EXPECT_TRUE(bytes == codes.bytes() + scales.bytes());
    EXPECT_TRUE(bytes == written({codes, scales}, 1));
  }
}

TEST(Writing, SharesOneTensorAmongThreadsInBoundedMemory) {
  const Tensor weight = Tensor::zeros(DType::float16, {1 << 17, 1 << 13});
  for (const Tensor& source : {weight, weight.transposed({1, 0})}) {
    const Tensor wide = recipes::cast(source, DType::float32);
    Extents extents;
    extents.append(wide.storage(), wide.byte_size());
    EXPECT_EQ(plan_writing(extents, 2).threads, 2U);
    const WritePlan plan = plan_writing(extents, 256);
    EXPECT_GE(plan.threads, 8U);
    for (const WritePlan::Task& task : plan.tasks)
      ASSERT_LE(plan.threads * task.memory, 160U << 20);
  }
}

TEST(Writing, ReportsEveryByteAndPassesErrorsOn) {
  const Tensor source = Tensor::zeros(DType::uint8, {8 << 20});
  uint64_t reported = 0;
  written(heads_and_tails(source, 1024), 4, [&](uint64_t bytes) { reported += bytes; });
  EXPECT_EQ(reported, source.byte_size());

  const auto fail_at_the_end = [&](const recipes::Pass::Blocks& blocks) {
    std::fill_n(blocks.results[0], blocks.count, 0);
    if (blocks.first + blocks.count == source.size()) throw Error("no");
  };
  const auto failing = recipes::results_of(
      {"failing", {{source}}, {{DType::uint8, source.shape()}}, fail_at_the_end});
  EXPECT_THROW(written(failing, 4), Error);
}

TEST(Int8Blocks, TakeNanAndInfinityAsZero) {
  std::string bytes =
      Tensor::from_reals(DType::float32, {9}, {254, 0, -5, 0, 0, 0, INFINITY, 1, 2}).bytes();
  bytes.replace(4, 4, "\x01\x01\x81\x7f");  // A signalling NaN, which `fmax` would not skip.
  const Tensor matrix = Tensor::from_bytes(DType::float32, {3, 3}, bytes);
  const auto [codes, scales, zeros] = surgeons::quantize_to_int8(matrix, 3);
  EXPECT_EQ(codes.ints(), (Ints{255, 128, 126, 128, 128, 128, 128, 128, 128}));
  EXPECT_EQ(scales.reals(), (std::vector<double>{2, 0, INFINITY}));
  EXPECT_EQ(zeros.ints(), Ints(3, 128));
}

TEST(Recipes, RefuseWhatCannotBeDone) {
  const Tensor matrix = Tensor::zeros(DType::float32, {2, 3});
  EXPECT_THROW(matrix.reshaped({7}), Error);
  EXPECT_THROW(matrix.transposed({0, 0}), Error);
  EXPECT_THROW(matrix.sliced(1, 2, 2), Error);
  EXPECT_THROW(Tensor::concat({matrix, matrix.reshaped({3, 2})}, 0), Error);
  EXPECT_THROW(Tensor::zeros(DType::int4, {2, 2}).transposed({1, 0}), Error);
  EXPECT_THROW(recipes::cast(matrix, DType::complex64), Error);
  EXPECT_THROW(recipes::broadcast(matrix, {4, 3}), Error);
  EXPECT_THROW(recipes::apply(recipes::Binary::add, matrix, matrix.reshaped({3, 2})), Error);
  EXPECT_THROW(recipes::reduce(recipes::Reduction::sum, matrix, 3), Error);
  EXPECT_THROW(recipes::pack(matrix, 4), Error);
  EXPECT_THROW(recipes::results_of({"uneven", {{matrix}}, {{DType::uint8, {5}}}, [](auto&) {}}),
               Error);
}

}  // namespace
}  // namespace graft
