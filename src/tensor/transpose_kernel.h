#pragma once

#include <cstdint>

namespace graft {

/// Transposes `rows` by `columns` cells of `cell` bytes. The strides are between rows, in bytes.
void transpose_cells(const char* in, uint64_t in_stride, char* out, uint64_t out_stride,
                     uint64_t rows, uint64_t columns, uint64_t cell);

}  // namespace graft
