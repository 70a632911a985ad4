#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "graft/tensor.h"

/// Tensors that are computed from other tensors. Like those that `Tensor` itself offers, a recipe
/// costs nothing when it is made, whatever its size, and is computed a chunk at a time when it is
/// read or written. It gives the same bits on every processor and with any number of threads.
/// Each function throws `Error` if it is given types or shapes that it cannot take.
namespace graft::recipes {

/// The attributes of ONNX's `Cast`.
struct CastOptions {
  enum class Rounding : uint8_t { up, down, nearest };

  /// For the float8 types: whether a number that is too large becomes the largest one.
  bool saturate = true;
  /// For float8e8m0. Every other type rounds to the nearest, and ties to even.
  Rounding round_mode = Rounding::up;
};

/// True for any two of the float, integer and boolean types, but for the 6-bit floats, and for a
/// float to an integer of less than 8 bits, which runtimes round in different ways.
bool can_cast(DType from, DType to);

/// ONNX's `Cast`, as of opset 24. It rounds once. A NaN keeps its sign, but not always its payload.
/// A float that an integer type cannot hold becomes the nearest integer that it can, and NaN 0.
Tensor cast(const Tensor& source, DType to, CastOptions options = {});

/// Whether every runtime and opset agree on the cast of each element. They do not for a float that
/// is out of the range of an integer type or of float8e8m0, for an infinity to an "fnuz" type, or
/// for NaN to float4. Only casts of those kinds have to read the tensor for the answer.
bool cast_is_defined(const Tensor& source, DType to);

enum class Binary : uint8_t { add, subtract, multiply, divide, minimum, maximum };
enum class Unary : uint8_t { negate, absolute, square_root, reciprocal };

/// True for float16, bfloat16, float32 and float64. Integers of 8 to 64 bits can be added,
/// subtracted and multiplied, and wrap around.
bool can_apply(Binary operation, DType dtype);
bool can_apply(Unary operation, DType dtype);

/// The correctly rounded result, for operands of one type that are broadcast as in ONNX.
/// `minimum` and `maximum` give NaN if either operand is, and take -0 to be less than 0.
Tensor apply(Binary operation, const Tensor& a, const Tensor& b);
Tensor apply(Unary operation, const Tensor& source);

/// `source`, whose elements are whole bytes, repeated along its axes of size 1 to fill `shape`.
Tensor broadcast(const Tensor& source, const Ints& shape);

enum class Reduction : uint8_t { minimum, maximum, largest_magnitude, sum };

/// Reduces a float16, bfloat16 or float32 tensor over the axes from `first_axis` on, which become
/// 1. To reduce other axes, transpose first. The result is NaN where any element is. Sums are made
/// in float32, in an order that depends only on the shape.
Tensor reduce(Reduction reduction, const Tensor& source, size_t first_axis);

/// Packs the low 2 or 4 `bits` of uint8 `codes` along the last axis, the first into the lowest
/// bits, as `MatMulNBits` stores them. Each row is filled up to whole bytes with zeros. For ONNX's
/// own 4-bit and 2-bit types, which have no such gaps, use `cast`.
Tensor pack(const Tensor& codes, int bits);
/// The inverse, for rows of `columns` codes.
Tensor unpack(const Tensor& packed, int bits, int64_t columns);

/// A computation of your own. It cuts each source and each result into the same number of blocks,
/// in row-major order, and makes block i of every result from block i of every source.
///
/// When a file is written, a source is read once for all the results that go into it. That holds
/// too for results that were since reshaped, joined along their first axis or given to other
/// passes, which the functions above are.
struct Pass {
  struct Source {
    Tensor tensor;
    /// In elements, which must fill whole bytes. A short last block is filled up with zeros.
    int64_t block_size = 1;
  };
  struct Result {
    DType dtype;
    Ints shape;
    int64_t block_size = 1;
  };
  /// The bytes of `count` blocks from block `first` on, aligned for their types.
  struct Blocks {
    int64_t first;
    int64_t count;
    std::span<const char* const> sources;
    std::span<char* const> results;

    template <class Element>
    const Element* source(size_t index) const {
      return reinterpret_cast<const Element*>(sources[index]);
    }
    template <class Element>
    Element* result(size_t index) const {
      return reinterpret_cast<Element*>(results[index]);
    }
  };

  /// Passes with equal names, sources and results are taken to be equal, and are stored once.
  /// So the name has to hold every parameter of `compute`.
  std::string name;
  std::vector<Source> sources;
  std::vector<Result> results;
  /// Fills in the results. Several threads call it at once, for blocks in any order.
  std::function<void(const Blocks&)> compute;
};

/// One tensor for each of `pass.results`.
std::vector<Tensor> results_of(Pass pass);

}  // namespace graft::recipes
