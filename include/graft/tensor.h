#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "graft/dtype.h"

namespace graft {

class Storage;
struct TensorOrigin;

using Ints = std::vector<int64_t>;

/// An immutable tensor: a file range, a small buffer, or a recipe over other tensors.
/// Copies share their storage, and nothing is read until the elements are asked for.
class Tensor {
 public:
  Tensor(DType dtype, Ints shape, std::shared_ptr<const Storage> storage,
         std::shared_ptr<const TensorOrigin> origin = nullptr);

  /// `bytes` are little-endian and row-major, as in ONNX's `raw_data`.
  static Tensor from_bytes(DType dtype, Ints shape, std::string bytes);
  /// Converts each number to `dtype`, which is a float, integer or boolean type.
  static Tensor from_reals(DType dtype, Ints shape, const std::vector<double>& elements);
  static Tensor from_ints(DType dtype, Ints shape, const Ints& elements);

  DType dtype() const { return dtype_; }
  const Ints& shape() const { return shape_; }
  int64_t size() const;
  uint64_t byte_size() const;

  /// These load the whole tensor. The last two need a float, integer or boolean type.
  std::string bytes() const;
  std::vector<double> reals() const;
  Ints ints() const;

  /// Recipes: they cost nothing now, and are streamed when the model is written.
  /// All but `reshaped` need elements of whole bytes and axes counted from 0.
  static Tensor zeros(DType dtype, Ints shape);
  static Tensor concat(const std::vector<Tensor>& parts, size_t axis);
  /// Takes one slab along `axis` from each of the equal-shaped parts in turn.
  static Tensor interleave(const std::vector<Tensor>& parts, size_t axis);
  Tensor reshaped(Ints shape) const;
  Tensor transposed(const Ints& permutation) const;
  Tensor sliced(size_t axis, int64_t start, int64_t length) const;

  const std::shared_ptr<const Storage>& storage() const { return storage_; }
  /// How the tensor was stored in the file it came from; null for a new one.
  const TensorOrigin* origin() const { return origin_.get(); }

 private:
  DType dtype_;
  Ints shape_;
  std::shared_ptr<const Storage> storage_;
  std::shared_ptr<const TensorOrigin> origin_;
};

struct SparseTensor {
  Tensor values;
  Tensor indices;
  Ints shape;
};

}  // namespace graft
