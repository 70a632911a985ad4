// Codes of less than a byte, in rows of whole bytes.
#include "graft/error.h"
#include "graft/format.h"
#include "graft/recipes.h"
#include "tensor/kernels.h"

namespace graft::recipes {
namespace {

// Converts between rows of `columns` codes and their packed bytes, in either direction.
Tensor repacked(const Tensor& source, int bits, int64_t columns, bool packs) {
  const int64_t row_bytes = (columns * bits + 7) / 8;
  Ints shape = source.shape();
  if (source.dtype() != DType::uint8 || (bits != 2 && bits != 4) || columns < 0 || shape.empty() ||
      shape.back() != (packs ? columns : row_bytes))
    throw Error(text("{}{} does not hold rows of {} codes of {} bits", source.dtype(), shape,
                     columns, bits));
  shape.back() = packs ? row_bytes : columns;

  // Rows that leave no gaps need not be taken one by one.
  const bool has_gaps = columns * bits % 8 != 0;
  const int64_t codes = has_gaps ? columns : 8 / bits, bytes = has_gaps ? row_bytes : 1;
  const int64_t in_block = packs ? codes : bytes, out_block = packs ? bytes : codes;
  const auto compute = [=](const Pass::Blocks& blocks) {
    const Kernels kernels;
    const int64_t together = has_gaps ? 1 : blocks.count;
    for (int64_t i = 0; i < blocks.count; i += together)
      (kernels.*(packs ? &Kernels::pack : &Kernels::unpack))(
          bits, blocks.source<uint8_t>(0) + i * in_block, blocks.result<uint8_t>(0) + i * out_block,
          static_cast<size_t>(together * codes));
  };
  return results_of({text("{} {}", packs ? "pack" : "unpack", bits),
                     {{source, in_block}},
                     {{DType::uint8, shape, out_block}},
                     compute})[0];
}

}  // namespace

Tensor pack(const Tensor& codes, int bits) {
  return repacked(codes, bits, codes.shape().empty() ? 1 : codes.shape().back(), true);
}

Tensor unpack(const Tensor& packed, int bits, int64_t columns) {
  return repacked(packed, bits, columns, false);
}

}  // namespace graft::recipes
