#pragma once

#include "graft/edit.h"
#include "recognition/attention.h"

// The inputs through which GroupQueryAttention learns what a mask said. The edit shares them
// between layers. With a padding mask none reads a cache's shape, so past and present can be one
// buffer.
namespace graft::surgeons {

/// The number of keys, as an int32 scalar.
const Value* total_length(Edit& edit, const Attention& attention, const MaskMeaning& mask,
                          const Value* query);

/// For each row, the place of the last key.
const Value* last_key_of_full_rows(Edit& edit, const Value* total, const Value* query);
/// For each row, the place of the last real token, if all padding follows it.
const Value* last_key_of_right_padded_rows(Edit& edit, const Value* padding);

/// [batch, 1, queries, keys]: hides padding, and what is outside a window that counts tokens.
const Value* padding_bias(Edit& edit, const MaskMeaning& mask, const Value* query);

}  // namespace graft::surgeons
