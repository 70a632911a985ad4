#include "surgeons/lowering/packed_bits.h"

#include "graft/recipes.h"
#include "tensor/recipe.h"

namespace graft::lowering {

Tensor filled_with(DType dtype, Ints shape, uint8_t code) {
  const auto byte = static_cast<uint8_t>(dtype == DType::uint4 ? code * 0x11 : code);
  return filled_with_byte(dtype, std::move(shape), byte);
}

Tensor nibble_matrix(const Tensor& bytes, int64_t rows, int64_t columns) {
  // ONNX also packs the low nibble first.
  if (columns % 2 == 0) return {DType::uint4, {rows, columns}, bytes.storage()};
  const Tensor padded(DType::uint8, {rows, columns / 2 + 1}, bytes.storage());
  return recipes::cast(recipes::unpack(padded, 4, columns), DType::uint4);
}

}  // namespace graft::lowering
