#include <algorithm>
#include <utility>

#include "graft/error.h"
#include "graft/format.h"
#include "graft/recipes.h"
#include "tensor/kernels.h"
#include "tensor/recipe.h"

namespace graft {
namespace {

constexpr int64_t kLongestHeldRun = kChunkBytes / sizeof(float);

// Reduces each part of a run of float32, and then the parts' results.
class LongReduction final : public Recipe {
 public:
  LongReduction(recipes::Reduction reduction, std::shared_ptr<const Storage> source, uint64_t run)
      : Recipe(text("reduced {} {}", static_cast<int>(reduction), run), {std::move(source)}),
        reduction_(reduction),
        run_(run) {}

  void read(uint64_t offset, std::span<char> out) const override {
    while (!out.empty()) {
      const float number = reduced(offset / sizeof(float));
      const size_t done = std::string_view(reinterpret_cast<const char*>(&number), sizeof(float))
                              .copy(out.data(), out.size(), offset % sizeof(float));
      offset += done;
      out = out.subspan(done);
    }
  }

 private:
  float reduced(uint64_t index) const {
    const Storage& source = *sources().front();
    const uint64_t parts_at_once = std::max<uint64_t>(source.chunk_bytes() / kChunkBytes, 1);
    std::vector<float> numbers, partial;
    for (const Patch& chunk :
         patches_in_a_row(index * run_, run_, parts_at_once * kLongestHeldRun)) {
      numbers.resize(chunk.length);
      read_patch(source, chunk * sizeof(float), reinterpret_cast<char*>(numbers.data()));
      for (const Patch& part : patches_in_a_row(0, chunk.length, kLongestHeldRun))
        Kernels().reduce(reduction_, &numbers[part.start], part.length, 1, &partial.emplace_back());
    }
    float number = 0;
    Kernels().reduce(reduction_, partial.data(), partial.size(), 1, &number);
    return number;
  }

  recipes::Reduction reduction_;
  uint64_t run_;
};

}  // namespace

Tensor recipes::reduce(Reduction reduction, const Tensor& source, size_t first_axis) {
  Ints shape = source.shape();
  int64_t run = 1;
  for (size_t axis = first_axis; axis < shape.size(); ++axis) run *= std::exchange(shape[axis], 1);
  const DType dtype = source.dtype();
  if (!is_float(dtype) || dtype == DType::float64 || first_axis > shape.size() || run == 0)
    throw Error(text("{}{} cannot be reduced from axis {} on", dtype, source.shape(), first_axis));

  const Tensor numbers = cast(source, DType::float32);
  if (run > kLongestHeldRun)
    return cast(
        {DType::float32, shape, std::make_shared<LongReduction>(reduction, numbers.storage(), run)},
        dtype);
  const auto compute = [=](const Pass::Blocks& blocks) {
    Kernels().reduce(reduction, blocks.source<float>(0), static_cast<size_t>(run),
                     static_cast<size_t>(blocks.count), blocks.result<float>(0));
  };
  return cast(results_of({text("reduced {}", static_cast<int>(reduction)),
                          {{numbers, run}},
                          {{DType::float32, shape}},
                          compute})[0],
              dtype);
}

}  // namespace graft
