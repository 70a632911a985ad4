#pragma once

#include <memory>

#include "tensor/storage.h"

namespace graft {

/// A line of the result is a column of the source, so each strip of lines costs a pass over the
/// source. Strips are therefore large.
inline constexpr uint64_t kStripBytes = 16 << 20;

/// `source` holds matrices of `rows` by `columns` cells, one after another; the result holds
/// the transpose of each.
std::shared_ptr<const Storage> transposed_storage(std::shared_ptr<const Storage> source,
                                                  uint64_t rows, uint64_t columns,
                                                  uint64_t cell_bytes);

}  // namespace graft
