#pragma once

#include <cstddef>
#include <cstdint>

#include "graft/recipes.h"
#include "tensor/vector_kernels.h"

namespace graft {

/// Arithmetic on elements in memory, laid out as in ONNX's `raw_data` and aligned for their type.
/// Every instruction set gives the same bits. Inputs and outputs must not overlap.
class Kernels {
 public:
  explicit Kernels(const VectorKernels& loops = *runnable_kernels().front()) : loops_(loops) {}

  /// These three are described in graft/recipes.h, which also says what types they take.
  void cast(DType from, const void* in, DType to, void* out, size_t count,
            recipes::CastOptions options = {}) const;
  void apply(recipes::Binary operation, DType dtype, const void* a, const void* b, void* out,
             size_t count) const;
  void apply(recipes::Unary operation, DType dtype, const void* in, void* out, size_t count) const;

  /// One number for each of `runs` runs of `run` numbers, where `run` is at least 1. It is NaN if
  /// any of them is. A sum adds number i to partial sum i % 16, and then halves those until one
  /// is left, adding the upper half to the lower.
  void reduce(recipes::Reduction reduction, const float* in, size_t run, size_t runs,
              float* out) const {
    loops_.reduce(reduction, in, run, runs, out);
  }

  /// Divides each run by its scale, and rounds to the nearest code, with ties to even. A quotient
  /// that is not finite counts as 0.
  void quantize(const float* in, size_t run, size_t runs, const float* scales, CodeRange range,
                uint8_t* out) const {
    loops_.quantize(in, run, runs, scales, range, out);
  }

  /// How far each run reaches below and above zero. One of the two is not finite if any of its
  /// numbers is not. Here and below, `run` is a multiple of 16.
  void reaches(const float* in, size_t run, size_t runs, float* below, float* above) const {
    loops_.reaches(in, run, runs, below, above);
  }

  /// Gives each finite number the nearest code of its run's grid. Whatever is squared is first
  /// multiplied by `unit`, which keeps the sums in range. They are added up as in `reduce`.
  Squares round_to_grids(const float* in, size_t run, size_t runs, const Grids& grids, float unit,
                         uint8_t* out) const {
    return loops_.round_to_grids(in, run, runs, grids, unit, out);
  }

  /// Packs the low 2 or 4 `bits` of `count` bytes, the first into the lowest bits. What is left of
  /// the last byte is zero.
  void pack(int bits, const uint8_t* codes, uint8_t* packed, size_t count) const;
  void unpack(int bits, const uint8_t* packed, uint8_t* codes, size_t count) const;

 private:
  const VectorKernels& loops_;
};

}  // namespace graft
